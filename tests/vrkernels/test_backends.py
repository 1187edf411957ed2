import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import vrkernels
from tests.support import cases, fake_cuda
from tests.vrkernels.ops.test_integration import RecordedCalls
from tests.vrkernels.test_cli import OWN_SHAPES
from vrkernels._torch_state import watching_results
from vrkernels.backends import choose_backend, requested_backend, shipped
from vrkernels.backends.rule import as_text, when
from vrkernels.bench.custom import operator_case

CPU = torch.device("cpu")


def walk(dtype=torch.float32):
    return vrkernels.propagate(**cases.walk(2, 3, cases.NORMS).to(dtype=dtype).arguments)


def test_auto_takes_native_kernels_except_for_float64(native):
    with vrkernels.use_backend("auto"):
        assert choose_backend("propagate", CPU, torch.float32) == "cpu"
        assert choose_backend("propagate", CPU, torch.float64) == "reference"


def test_the_context_overrides_the_environment_nests_and_stays_in_its_thread(monkeypatch):
    monkeypatch.setenv("VRKERNELS_BACKEND", "reference")
    with vrkernels.use_backend("cpu"), ThreadPoolExecutor() as pool:
        with pytest.raises(KeyError), vrkernels.use_backend("auto"):
            raise KeyError
        assert requested_backend() == "cpu"
        assert pool.submit(requested_backend).result() == "reference"
    assert requested_backend() == "reference"


def test_unknown_names_are_refused(monkeypatch):
    with pytest.raises(ValueError, match="not 'gpu'"), vrkernels.use_backend("gpu"):
        pass
    monkeypatch.setenv("VRKERNELS_BACKEND", "fast")
    with pytest.raises(ValueError, match="VRKERNELS_BACKEND"):
        walk()


@pytest.mark.parametrize(
    ("name", "dtype"), [("cuda", torch.float32), ("triton", torch.float32), ("cpu", torch.float64)]
)
def test_a_forced_backend_that_cannot_run_raises(name, dtype, monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with vrkernels.use_backend(name), pytest.raises(RuntimeError, match=f"{name} backend cannot"):
        walk(dtype)


@pytest.mark.parametrize("operator", shipped.PUBLIC_OPERATORS)
def test_a_call_is_explained_without_computing_anything(native, operator):
    case = operator_case(operator, dict(pair.split("=") for pair in OWN_SHAPES[operator][0].split()))
    inputs = {tensor.untyped_storage() for tensor in case.tensors.values()}
    made = []
    with watching_results(made.append), torch.autocast("cpu"):
        choice = vrkernels.explain_backend(operator, **case.arguments)
    assert (choice.backend, choice.reason) == ("cpu", "it was requested")
    assert not [tensor for tensor in made if tensor.numel() and tensor.untyped_storage() not in inputs]
    assert tuple(choice.sizes) == shipped.SIZES[operator.replace("gather", "pool")]
    assert getattr(vrkernels, operator)(**case.arguments) is not None


def test_explaining_refuses_what_the_call_would_and_leaves_calls_working():
    with pytest.raises(ValueError, match="not 'use_backend'"):
        vrkernels.explain_backend("use_backend", "cpu")
    with pytest.raises(ValueError, match="logits"):
        vrkernels.explain_backend("propagate", torch.ones(2, 3), torch.ones(2, 1, 4, 4))
    assert walk().isfinite().all()


@pytest.mark.parametrize("operator", shipped.ON_GPU)
def test_a_gpu_follows_the_first_rule_that_covers_a_call(operator):
    rules = shipped.ON_GPU[operator]
    assert not rules[-1].condition
    with fake_cuda.fake_cuda("auto"):
        for rule in (rule for rule in rules if rule.condition):
            sizes = dict.fromkeys(shipped.SIZES[operator], 1)
            sizes |= {name: bound + above for name, above, bound in rule.condition}
            found = choose_backend(operator, fake_cuda.DEVICE, torch.float32, **sizes)
            assert found == (*rule.backends, "reference")[0]


def test_every_rule_names_its_operators_sizes_and_is_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs" / "backends.md").read_text("utf-8").splitlines()
    conditions = [(name, when(text)) for name, _, text, _ in shipped._SLOW_ON_CPU]
    conditions += [(name, rule.condition) for name, rules in shipped.ON_GPU.items() for rule in rules[:-1]]
    for operator, condition in conditions:
        assert {name for name, _, _ in condition} <= set(shipped.SIZES[operator])
        if operator not in shipped.CPU_LAYERS:
            assert any(line.startswith(f"| `{operator}`") and as_text(condition) in line for line in manual)


def test_backward_uses_the_backend_of_forward(native):
    out = walk()
    with vrkernels.use_backend("reference"), RecordedCalls() as recorded:
        out.sum().backward()
    ((op, arguments),) = recorded.calls
    assert op is torch.ops.vrkernels.propagate_backward.default
    assert "cpu" in [a for a in arguments if isinstance(a, str)]


@pytest.mark.slow
def test_it_runs_without_extensions_triton_or_the_zoo_and_says_what_is_missing():
    script = """
import sys
sys.modules.update(dict.fromkeys(["vrkernels._cpu", "vrkernels._cuda", "triton", "python_models"]))
import torch, vrkernels, vrkernels.cli
assert vrkernels.nn.ConditionalRelation(4, 4)(torch.ones(1, 4, 1, 4), torch.ones(1, 1, 4)).any()
vrkernels.cli.main(["info"])
"""
    report = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "install a C++17 compiler" in report
    assert "Triton is not installed" in report
