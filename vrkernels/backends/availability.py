"""Whether a backend can run: what is installed, what starts, and what has failed."""

import functools
import importlib.util
import os
import warnings

import torch

from .. import _native

WITH_CUDA_KERNELS = ("sample_subsets", "propagate")
# (operator, backend, device) -> cause. Never cleared: backward must know that forward saved nothing.
FAILED: dict[tuple[str, str, torch.device], str] = {}
_reported_causes: set[str] = set()


class BackendError(RuntimeError):
    """A forced backend cannot run a call."""


class FallbackWarning(RuntimeWarning):
    """A kernel cannot be built or launched, so `auto` uses the reference."""


def describe(error: BaseException) -> str:
    """One line. Triton's errors quote source code first, and chain the real cause."""
    while error.__cause__ is not None:
        error = error.__cause__
    lines = [line.strip() for line in str(error).splitlines() if line.strip(" ^")]
    quotes_source = hasattr(error, "src")
    return f"{type(error).__name__}: {lines[-1 if quotes_source else 0] if lines else 'no message'}"


def warn_of_fallback(operator: str, backend: str, cause: str) -> None:
    """Once for each cause, however many operators it stops."""
    if cause not in _reported_causes:
        _reported_causes.add(cause)
        message = f"vrkernels: the {backend} backend cannot run {operator}, so the reference does: {cause}"
        warnings.warn(message, FallbackWarning, stacklevel=2)


@functools.cache
def _triton_is_installed() -> bool:
    return importlib.util.find_spec("triton") is not None


@functools.cache
def _chip_is_supported(device: torch.device) -> bool:
    return not torch.version.hip and torch.cuda.get_device_capability(device) >= (8, 0)


@functools.cache
def _start_problem(backend: str) -> str | None:
    """Starts a GPU backend. Triton then builds its driver, for which it needs a C compiler."""
    if backend == "cuda":
        problem = _native.cuda.runtime_problem() if _native.cuda else None
        return f"the extension's CUDA runtime cannot start: {problem}" if problem else None
    try:
        importlib.import_module("vrkernels.ops.gpu.functions")
        importlib.import_module("triton").runtime.driver.active.get_current_target()
    except Exception as error:
        return f"Triton cannot start: {describe(error)}"
    return None


def absence(backend: str, device: torch.device, dtype: torch.dtype) -> str | None:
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
    if device.type != "cuda" or not torch.cuda.is_available():
        return "it needs tensors on an NVIDIA GPU"
    return None if _chip_is_supported(device) else "it needs an NVIDIA GPU of compute capability 8.0 or later"


def backend_problem(backend: str, device: torch.device, dtype: torch.dtype) -> str | None:
    """Why `backend` cannot run on such tensors, or None if it can."""
    if backend == "reference":
        return None
    return absence(backend, device, dtype) or (_start_problem(backend) if device.type == "cuda" else None)
