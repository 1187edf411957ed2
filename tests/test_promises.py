"""What release 0.1.0 offered still works, and what it stored still opens.

That release wrote the runs, feature files, priors, state dicts and benchmark in `stored/0.1.0`, and
`promised.json` holds the signatures, flags and results that it gave, for the names that the manual shows.
Never write them again with newer code.
"""

import functools
import importlib
import inspect
import json
import re
import shutil
from pathlib import Path

import pytest
import torch

import python_models
from tests.support.training import history
from vrkernels import nn
from vrkernels.bench.report import read_report

STORED = Path(__file__).parent / "stored" / "0.1.0"
PROMISED = json.loads((STORED / "promised.json").read_text())
# Each module, and the shapes of its inputs, which one generator draws in this order.
MODULES = {
    "crn": (
        lambda: nn.ConditionalRelation(8, 6, t=2, form="multiplicative", gated=True),
        [(2, 6, 1, 8), (2, 1, 8)],
    ),
    "crn-sequential": (lambda: nn.ConditionalRelation(8, 5, form="sequential"), [(2, 5, 1, 8), (2, 1, 8)]),
    "gcn": (lambda: nn.LowRankGCN(8, layers=3), [(2, 5, 8), (2, 5, 2)]),
    "attention": (lambda: nn.AdditiveAttention(8), [(2, 5, 8), (2, 4, 8)]),
    "path": (lambda: nn.SoftPath(hidden=8, steps=2), [(2, 5), (2, 2, 5, 8), (2, 2, 5, 8)]),
    "log": (lambda: nn.LOGUnit(8, 2, layers=2), [(2, 4, 8), (2, 8), (2, 5, 8)]),
}
DISTRIBUTIONS_OVER_NODES = {"gcn": 1, "path": 0}  # which input is one


def broken_calls(offered, function):
    """`offered` has each parameter's name, whether it could be positional, and whether it was required."""
    keywords = {name: None for name, _, _ in offered}
    positional = [name for name, by_position, _ in offered if by_position]
    signature = inspect.signature(function)
    try:
        signature.bind(**keywords)
        signature.bind(**{name: None for name, _, required in offered if required})
        bound = signature.bind_partial(*positional).arguments
    except TypeError as error:
        return [str(error)]
    return [f"{name} has moved" for name in positional if bound.get(name) != name]


def test_released_calls_are_accepted():
    broken = {}
    for path, offered in PROMISED["signatures"].items():
        module, *names = path.split(":")
        found = functools.reduce(getattr, names, importlib.import_module(module))
        if offered and (problems := broken_calls(offered, found)):
            broken[path] = problems
    assert not broken


@pytest.mark.parametrize("changed", [lambda a: 0, lambda b, a=0: 0, lambda a, b: 0, lambda a, *, b=0: 0])
def test_a_changed_signature_is_noticed(changed):
    offered = [["a", True, True], ["b", True, False]]
    assert not broken_calls(offered, lambda a, b=0, c=0: 0)
    assert broken_calls(offered, changed)


@pytest.mark.parametrize("command", PROMISED["flags"])
def test_released_flags_exist(command, capsys):
    module, name = command.split()
    with pytest.raises(SystemExit, match="0"):
        importlib.import_module(module).main([name, "--help"])
    assert set(PROMISED["flags"][command]) <= set(re.findall(r"--[a-z][a-z-]*", capsys.readouterr().out))


@torch.no_grad()
def test_stored_state_dicts_give_the_same_outputs():
    stored = torch.load(STORED / "modules.pt")
    generator = torch.Generator().manual_seed(0)
    for name, (build, shapes) in MODULES.items():
        inputs = [torch.randn(shape, generator=generator) for shape in shapes]
        if (place := DISTRIBUTIONS_OVER_NODES.get(name)) is not None:
            inputs[place] = inputs[place].softmax(1)
        state, expected = stored[name]
        module = build().eval()
        module.load_state_dict(state)
        out = module(*inputs)
        torch.testing.assert_close(out[0] if isinstance(out, tuple) else out, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.filterwarnings("error::python_models.InputWarning")
@pytest.mark.parametrize("model", PROMISED["runs"])
def test_a_stored_run_scores_and_resumes_as_it_did(model, tmp_path):
    """The video models read stored feature files, and LOGNet stored regions and priors."""
    promised = PROMISED["runs"][model]
    run = shutil.copytree(STORED / model, tmp_path / "run")
    data = shutil.copytree(STORED / "data" / promised["data"], tmp_path / "data")
    scores = python_models.evaluate(run, data=data, split=promised["split"])
    assert {name: scores[name] for name in promised["scores"]} == pytest.approx(promised["scores"], abs=1e-4)

    python_models.train(model, out=run, data=data, resume=True, steps=33)
    assert [row["step"] for row in history(run)] == [30, 33]
    if not torch.accelerator.is_available():  # which would draw other subsets
        assert history(run)[-1]["loss"] == pytest.approx(promised["resumed_loss"], rel=1e-3)


def test_a_stored_benchmark_opens_whole():
    stored = json.loads((STORED / "bench.json").read_text())
    opened = read_report(STORED / "bench.json")
    assert opened["pytorch_rates"] == stored["roofline"]
    assert opened["cases"]["tiny"]["forms"] == stored["cases"]["tiny"]["forms"]
    assert opened["cases"]["tiny"]["share_of_pytorch_rate"] == stored["cases"]["tiny"]["roofline_share"]
