"""Fixtures that run a test on every backend that this machine can run or imitate."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch

import vrkernels
from vrkernels import _native, backends
from vrkernels.backends import bfloat16
from vrkernels.ops import registry

HAS_GPU = torch.cuda.is_available()


@dataclass(frozen=True)
class Backend:
    label: str
    name: str
    device: str

    @property
    def interpreted(self):
        return self.name == "triton" and self.device == "cpu"


def _imitate_cuda(monkeypatch):
    """The CUDA launchers, calling the CPU build of the headers that the CUDA kernels use."""

    def forced(request, operator, *_):
        if request != "cuda":
            return request, None
        return "cuda" if operator in backends.WITH_CUDA_KERNELS else "cpu", None

    prepared = registry._prepared
    monkeypatch.setattr(backends, "_forced", forced)
    monkeypatch.setattr(bfloat16, "chip_multiplies", lambda: False)  # here all tensors become float32
    monkeypatch.setattr(registry, "_prepared", lambda value, *_: prepared(value, "cpu"))
    monkeypatch.setattr(_native, "run_cuda", lambda name, _, **args: _native.run_cpu(name, **args))


def _activate(label, monkeypatch):
    name, _, variant = label.partition("-")
    device = "cuda" if variant == "gpu" else "cpu"
    if label == "cuda-imitated":
        _imitate_cuda(monkeypatch)
    elif name == "cpu":
        monkeypatch.setenv("VRKERNELS_ISA", variant)
        if variant not in _native.instruction_sets:
            pytest.skip(f"no {variant} kernels run on this machine")
    elif device == "cuda" and not HAS_GPU:
        pytest.skip("needs a GPU")
    elif problem := backends.backend_problem(name, torch.device(device), torch.float32):
        pytest.skip(problem)
    if name == "cuda" and _native.cpu is None:
        pytest.skip(_native.cpu_problem)
    with vrkernels.use_backend(name), np.errstate(all="ignore"):  # for the padding
        yield Backend(label, name, device)


def _params(*labels):
    return [pytest.param(x, marks=[pytest.mark.gpu] * x.endswith("-gpu")) for x in labels]


_CPU = ("cpu-baseline", "cpu-avx2", "cpu-avx512", "cpu-neon")
_GPU = ("triton-gpu", "cuda-gpu") if HAS_GPU else ("triton-interpreted", "cuda-imitated")
_REFERENCE = ("reference", "reference-gpu") if HAS_GPU else ("reference",)


@pytest.fixture(params=_params(*_CPU, *_GPU))
def fused_backend(request, monkeypatch):
    yield from _activate(request.param, monkeypatch)


@pytest.fixture(params=_params(*_REFERENCE, *_CPU, *_GPU))
def backend(request, monkeypatch):
    yield from _activate(request.param, monkeypatch)


@pytest.fixture(params=_CPU)
def each_cpu(request, monkeypatch):
    yield from _activate(request.param, monkeypatch)


@pytest.fixture
def native(monkeypatch):
    """The fastest CPU kernels."""
    yield from _activate(f"cpu-{_native.instruction_set()}", monkeypatch)


@pytest.fixture(params=_params("triton-gpu", "cuda-gpu"))
def gpu(request, monkeypatch):
    yield from _activate(request.param, monkeypatch)
