"""Chooses the backend of each call."""

import functools
import importlib.util
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch.autograd import forward_ad

from . import _native

BACKENDS = ("auto", "reference", "cpu", "triton", "cuda")
_WITH_CUDA_KERNELS = ("sample_subsets", "propagate")
_BOUND_BY_PRODUCTS = ("conditional_relation", "lowrank_gcn", "dense")
# These GPU kernels give a graph one warp or one program, so `auto` passes over them for larger ones.
_MOST_NODES = {"propagate": {"cuda": 32, "triton": 256}, "lowrank_gcn": {"triton": 256}}


class BackendError(RuntimeError):
    """A forced backend cannot run a call."""


class _Request(threading.local):
    def __init__(self) -> None:
        self.name = ""


_request = _Request()


def _check_name(argument: str, name: str) -> None:
    if name not in BACKENDS:
        raise ValueError(f"{argument} must be one of {', '.join(BACKENDS)}, not {name!r}")


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Run this thread's operators on `auto`, `reference`, `cpu`, `triton` or `cuda`.

    It overrides the environment variable `VRKERNELS_BACKEND`. A forced backend that cannot run a
    call raises `RuntimeError`. Backward uses the backend that forward used.
    """
    _check_name("the backend's name", name)
    previous, _request.name = _request.name, name
    try:
        yield
    finally:
        _request.name = previous


def requested_backend() -> str:
    return _request.name or os.environ.get("VRKERNELS_BACKEND") or "auto"


@functools.cache
def _triton_is_installed() -> bool:
    return importlib.util.find_spec("triton") is not None


@functools.cache
def _gpu_problem(backend: str, device: torch.device) -> str | None:
    if torch.version.hip or torch.cuda.get_device_capability(device) < (8, 0):
        return "it needs an NVIDIA GPU of compute capability 8.0 or later"
    if backend == "cuda" and _native.cuda and (problem := _native.cuda.runtime_problem()):
        return f"the extension's CUDA runtime cannot start: {problem}"
    return None


def backend_problem(backend: str, device: torch.device, dtype: torch.dtype) -> str | None:
    """Why `backend` cannot run on such tensors, or None if it can."""
    if backend == "reference":
        return None
    if dtype == torch.float64:
        return "float64 runs only on the reference"
    if backend == "cpu":
        return _native.cpu_problem if device.type == "cpu" else f"the inputs are on {device}"
    if backend == "cuda" and _native.cuda_problem:
        return _native.cuda_problem
    if backend == "triton":
        if not _triton_is_installed():
            return "Triton is not installed"
        if device.type == "cpu" and os.environ.get("TRITON_INTERPRET") == "1":
            return None
    if device.type != "cuda":
        return "it needs tensors on an NVIDIA GPU"
    return _gpu_problem(backend, device)


def _torch_multiplies_faster(dtype: torch.dtype) -> bool:
    """Our CPU products need AVX2. In 16 bits they are fast only on AMD; Intel's way is AMX, which we lack."""
    chosen, name = _native.instruction_set(), str(dtype).removeprefix("torch.")
    ours_are_narrow = name == "bfloat16" and chosen == "avx512" and "amd" in _native.features
    return chosen == "baseline" or (name in _native.features and not ours_are_narrow)


@torch.compiler.assume_constant_result
def _resolve(
    request: str, operator: str, device: torch.device, dtype: torch.dtype, unfit: tuple[str, ...]
) -> tuple[str, str | None]:
    if request != "auto":
        backend = "triton" if request == "cuda" and operator not in _WITH_CUDA_KERNELS else request
        if request == "cuda" and device.type != "cuda":
            backend = "cuda"  # not Triton's interpreter
        return backend, backend_problem(backend, device, dtype)
    if device.type != "cpu":
        candidates = ["cuda", "triton"] if operator in _WITH_CUDA_KERNELS else ["triton"]
    elif operator in _BOUND_BY_PRODUCTS and _torch_multiplies_faster(dtype):
        candidates = []
    else:
        candidates = ["cpu"]
    for backend in candidates:
        if backend not in unfit and backend_problem(backend, device, dtype) is None:
            return backend, None
    return "reference", None


def choose_backend(operator: str, device: torch.device, dtype: torch.dtype, nodes: int = 0) -> str:
    request = requested_backend()
    _check_name("VRKERNELS_BACKEND", request)
    if request == "auto" and torch.compiler.is_exporting():
        return "reference"  # an exported program must run without this library
    limits = _MOST_NODES.get(operator, {}) if device.type == "cuda" else {}
    unfit = tuple(name for name, most in limits.items() if nodes > most)
    backend, problem = _resolve(request, operator, device, dtype, unfit)
    # A registered operator would drop tangents silently; the reference carries them.
    transformed = forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()
    if transformed and backend != "reference" and dtype.is_floating_point:
        if request == "auto":
            return "reference"
        problem = "torch.func and forward-mode derivatives run only on the reference"
    if problem:
        raise BackendError(f"the {request} backend cannot run {operator}: {problem}")
    return backend
