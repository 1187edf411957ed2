"""Runs of older formats open as what they were. `tests/test_promises.py` has some that a release wrote."""

import json
from pathlib import Path

import msgspec
import pytest

import python_models
from python_models.soft_paths.slots.config import SlotsConfig
from python_models.soft_paths.steps.config import StepsConfig
from tests.support import zoo

# What every soft-path run of format 2 stored, whatever its form.
ALL_FORMS = msgspec.to_builtins(StepsConfig()) | msgspec.to_builtins(SlotsConfig())
SMALL = {"dim": 8, "word_dim": 4}
OF_FORMAT_2 = "form", "likeness", "move_cost", "word_dropout", "image_features", "everyday", "question_only"
DATA = {
    "clevr": zoo.clevr,
    "gqa": zoo.gqa,
    "tgif": zoo.tgif,
    "tvqa": zoo.tvqa,
    "graphs": lambda _: Path(__file__).parents[3] / "examples" / "graphs",
}


def store_as(run, version, changes):
    record = json.loads((run / "config.json").read_text())
    config = record["details"]["config"]
    lacking = {"most_relations", "subtitle_words", "switches", "sums", "definite"}
    if record["model"] == "soft-paths":
        config = ALL_FORMS | config
        lacking.update(OF_FORMAT_2 if version == 1 else ())
    record["details"]["config"] = {
        name: value for name, value in (config | changes).items() if name not in lacking
    }
    (run / "config.json").write_text(json.dumps(record | {"format_version": version}))


@pytest.mark.parametrize(
    ("model", "data", "settings", "version", "old_spelling"),
    [
        ("soft-paths", "clevr", {"form": "slots", "question_only": True}, 1, {"reasoning": "question"}),
        (
            "soft-paths",
            "clevr",
            {"form": "slots", "question_only": True, "guide": "conv"},
            2,
            {"form": "steps"},
        ),
        ("soft-paths", "clevr", {"form": "steps"}, 2, {}),
        ("soft-paths", "clevr", {"form": "paper", "guide": "conv", "switches": False, "sums": False}, 2, {}),
        ("soft-paths", "graphs", {"form": "hops", "definite": False, "move_cost": 0}, 2, {"paths": 1}),
        ("soft-paths", "gqa", {}, 1, {}),
        ("cliprn-mac", "tgif", SMALL | {"question_only": True}, 1, {"video": "none", "question_only": False}),
        ("hcrn", "tvqa", SMALL, 2, {}),
    ],
)
def test_an_older_run_scores_alike_and_resumes(tmp_path, model, data, settings, version, old_spelling):
    run, folder = tmp_path / "run", DATA[data](tmp_path / "data")
    today = python_models.train(model, data=folder, out=run, steps=2, batch_size=4, **settings)
    store_as(run, version, old_spelling)
    stored = (run / "config.json").read_bytes()

    opened = python_models.load(run)
    assert opened.module.config == today.module.config
    assert python_models.evaluate(opened, data=folder) == python_models.evaluate(today, data=folder)
    assert (run / "config.json").read_bytes() == stored

    assert python_models.train(model, data=folder, out=run, steps=3, resume=True).metrics["step"] == 3
    assert json.loads((run / "config.json").read_text())["format_version"] == 3


@pytest.mark.parametrize(
    ("model", "setting"), [("soft-paths", "reasoning=question"), ("cliprn-mac", "video=none")]
)
def test_a_new_run_cannot_have_an_old_spelling(tmp_path, vrzoo, model, setting):
    assert "bad setting" in vrzoo.refusal("train", model, "--out", tmp_path, "--set", setting)
