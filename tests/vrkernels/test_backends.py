import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import pytest
import torch

import vrkernels
from tests.support import cases
from tests.vrkernels.ops.test_integration import RecordedCalls
from vrkernels.backends import choose_backend, requested_backend

CPU = torch.device("cpu")


def walk(dtype=torch.float32):
    return vrkernels.propagate(**cases.walk(2, 3, cases.NORMS).to(dtype=dtype).arguments)


def test_auto_takes_native_kernels_except_for_float64(native):
    with vrkernels.use_backend("auto"):
        assert choose_backend("soft_path", CPU, torch.float32) == "cpu"
        assert choose_backend("soft_path", CPU, torch.float64) == "reference"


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


def test_backward_uses_the_backend_of_forward(native):
    out = walk()
    with vrkernels.use_backend("reference"), RecordedCalls() as recorded:
        out.sum().backward()
    ((op, arguments),) = recorded.calls
    assert op is torch.ops.vrkernels.propagate_backward.default
    assert "cpu" in [a for a in arguments if isinstance(a, str)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_the_cpu_products_are_told_of_bfloat16(native, dtype):
    with patch("vrkernels.ops.lowrank_gcn.cpu.forward") as forward:
        vrkernels.lowrank_gcn(**cases.SMALL["lowrank_gcn"]().to(dtype=dtype).arguments)
    assert forward.call_args.args[0].bfloat16 == (dtype == torch.bfloat16)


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
