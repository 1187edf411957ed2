"""`auto` survives a kernel that cannot be built or launched. Here the CPU kernels are made to fail."""

import importlib
import warnings
from unittest.mock import patch

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import vrkernels
from tests.support import cases
from tests.support.checks import on_reference, run
from vrkernels import backends
from vrkernels.backends import BackendError, FallbackWarning, availability, shipped
from vrkernels.bench import runner
from vrkernels.bench.accuracy import results

pytestmark = pytest.mark.usefixtures("native")
DEFAULTS = {"cpu": shipped._CPU_DEFAULT, "cuda": shipped.GPU_DEFAULT}


@pytest.fixture(autouse=True)
def _fresh_auto(native, monkeypatch):
    monkeypatch.setattr(availability, "_reported_causes", set())
    monkeypatch.setattr(shipped, "rules_for", lambda _, device, __: (DEFAULTS[device.type],))
    with patch.dict(availability.FAILED), vrkernels.use_backend("auto"):
        yield


def broken(operator, phase, error=None):
    package = {"subset_gather": "subset_pool"}.get(operator, operator)
    module = importlib.import_module(f"vrkernels.ops.{package}.cpu")
    return patch.object(module, phase, side_effect=error or RuntimeError("no kernel image"))


@pytest.mark.parametrize("phase", ["forward", "backward"])
@pytest.mark.parametrize("operator", cases.TYPICAL)
def test_the_reference_stands_in_with_one_warning(operator, phase):
    case = cases.TYPICAL[operator]()
    with broken(operator, phase) as kernel, pytest.warns(FallbackWarning, match="no kernel image") as caught:
        found = [run(case) for _ in range(2)]
    assert (len(caught), kernel.call_count) == (1, 1)
    torch.testing.assert_close(found, [on_reference(case)] * 2, rtol=1e-4, atol=1e-4)
    assert runner.choice_for(case)[:2] == ("reference", "cpu failed: RuntimeError: no kernel image")


@pytest.mark.parametrize(
    "wrap",
    [
        lambda call: torch.compile(call, fullgraph=True, backend="aot_eager"),
        lambda call: lambda **arguments: checkpoint(call, use_reentrant=False, **arguments),
    ],
    ids=["compiled", "checkpointed"],
)
def test_it_stands_in_under(wrap):
    case = cases.SMALL["lowrank_gcn"]()
    torch.compiler.reset()
    with broken("lowrank_gcn", "forward"), pytest.warns(FallbackWarning):
        found = results(wrap(vrkernels.lowrank_gcn), case)
    torch.testing.assert_close(found, on_reference(case))


def test_the_sampler_draws_the_same_subsets():
    def draw():
        return vrkernels.sample_subsets(9, [2, 5], 3, generator=torch.Generator().manual_seed(1))

    expected = draw()
    with broken("sampler", "sample"), pytest.warns(FallbackWarning):
        assert torch.equal(draw(), expected)


@pytest.mark.parametrize("phase", ["forward", "backward"])
def test_a_forced_backend_raises(phase):
    with broken("propagate", phase), pytest.raises(BackendError, match="no kernel image"):
        with vrkernels.use_backend("cpu"):
            out = vrkernels.propagate(**cases.SMALL["propagate"]().arguments)
        out.sum().backward()


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError("CUDA"), MemoryError(), RuntimeError("Triton Error: out of memory")]
)
def test_running_out_of_memory_raises_and_leaves_the_kernel_in_use(error):
    with broken("propagate", "forward", error), pytest.raises(type(error)):
        run(cases.SMALL["propagate"]())
    assert not availability.FAILED


def test_a_bad_argument_raises():
    with broken("propagate", "forward"), pytest.raises(ValueError, match="logits"):
        vrkernels.propagate(torch.ones(2, 3), torch.ones(2, 1, 4, 4))


def test_without_a_c_compiler_triton_is_passed_over_with_one_warning(monkeypatch):
    triton = pytest.importorskip("triton")

    def build_driver(_):
        raise RuntimeError("Failed to find C compiler.")

    monkeypatch.setattr(type(triton.runtime.driver), "active", property(build_driver))
    monkeypatch.setattr(availability, "_start_problem", availability._start_problem.__wrapped__)
    monkeypatch.setattr(availability, "absence", lambda *_: None)
    call = torch.device("cuda", 0), torch.float32
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert {backends.choose_backend(name, *call) for name in ("lowrank_gcn", "soft_path")} == {
            "reference"
        }
    assert ["C compiler" in str(warning.message) for warning in caught] == [True]
    with vrkernels.use_backend("triton"), pytest.raises(BackendError, match="C compiler"):
        backends.choose_backend("lowrank_gcn", *call)
