"""The scripts in `examples/` run, and learn. Each trains for fewer steps than it does by default."""

import re
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"
# Steps, and an accuracy in percent that they reach. Guessing gives 0 and 59.
RUNS = {"bahdanau_attention.py": (50, 10), "video_classifier.py": (70, 72)}
# link_prediction.py takes a folder, and has a file of tests to itself.
SCRIPTS = sorted(set(EXAMPLES.glob("*.py")) - {EXAMPLES / "link_prediction.py"})


@pytest.mark.slow
@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.name)
def test_a_script_learns_on_both_backends(script, monkeypatch, capsys):
    steps, least_accuracy = RUNS[script.name]
    monkeypatch.setattr(sys, "argv", [script.name, "--steps", str(steps)])
    runpy.run_path(str(script), run_name="__main__")
    found = dict(re.findall(r"(\w+) +accuracy ([\d.]+)% +in [\d.]+ s", capsys.readouterr().out))
    assert found.keys() == {"auto", "reference"}
    assert min(map(float, found.values())) > least_accuracy
    assert len(script.read_text().splitlines()) < 80
