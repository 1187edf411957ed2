"""Chooses the backend of each call."""

import functools
import importlib.util
import os
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch

from . import _native
from ._torch_state import is_transformed
from .rules import WITH_CUDA_KERNELS, rules_for

BACKENDS = ("auto", "reference", "cpu", "triton", "cuda")


class BackendError(RuntimeError):
    """A forced backend cannot run a call."""


class FallbackWarning(RuntimeWarning):
    """A kernel cannot be built or launched, so `auto` uses the reference."""


class Choice(NamedTuple):
    operator: str
    backend: str
    reason: str
    items: int
    width: int


class _Request(threading.local):
    def __init__(self) -> None:
        self.name = ""
        self.log: list[Choice] | None = None


_request = _Request()
_reported_causes: set[str] = set()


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
    previous = _request.name
    _request.name = name
    try:
        yield
    finally:
        _request.name = previous


@contextmanager
def recorded_choices() -> Iterator[list[Choice]]:
    """Lists the backend that each of this thread's calls takes, and why."""
    previous = _request.log
    _request.log = []
    try:
        yield _request.log
    finally:
        _request.log = previous


def requested_backend() -> str:
    return _request.name or os.environ.get("VRKERNELS_BACKEND") or "auto"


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


def _absence(backend: str, device: torch.device, dtype: torch.dtype) -> str | None:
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
    return _absence(backend, device, dtype) or (_start_problem(backend) if device.type == "cuda" else None)


@torch.compiler.assume_constant_result
def _forced(request: str, operator: str, device: torch.device, dtype: torch.dtype) -> tuple[str, str | None]:
    """The backend that serves the request, and why it cannot run, if so."""
    left_to_triton = request == "cuda" and device.type == "cuda" and operator not in WITH_CUDA_KERNELS
    backend = "triton" if left_to_triton else request
    return backend, backend_problem(backend, device, dtype)


@torch.compiler.assume_constant_result
def _limits(operator: str, device: torch.device, dtype: torch.dtype) -> list[tuple[int | None, int | None]]:
    return [(rule.most_width, rule.most_items) for rule in rules_for(operator, device, dtype)]


@torch.compiler.assume_constant_result
def follow_rule(operator: str, device: torch.device, dtype: torch.dtype, index: int) -> tuple[str, str]:
    """The first backend of that rule that can run, and the reason."""
    rule = rules_for(operator, device, dtype)[index]
    reason = rule.reason
    for backend in rule.backends:
        problem = backend_problem(backend, device, dtype)
        if problem is None:
            return backend, rule.reason
        reason = f"{backend} is unavailable: {problem}"
    # What is absent was left out at install. What is there and does not start would surprise.
    if rule.backends and _absence(backend, device, dtype) is None:
        warn_of_fallback(operator, backend, str(problem))
    return "reference", reason


def _automatic(
    operator: str, device: torch.device, dtype: torch.dtype, items: int, width: int
) -> tuple[str, str]:
    """Sizes are compared here, outside the constant functions, so that torch.compile keeps them symbolic."""
    index = 0
    for most_width, most_items in _limits(operator, device, dtype):
        if (most_width is None or width <= most_width) and (most_items is None or items <= most_items):
            break
        index += 1
    return follow_rule(operator, device, dtype, index)


def choose_backend(
    operator: str,
    device: torch.device,
    dtype: torch.dtype,
    items: int = 0,
    width: int = 0,
    *,
    unsuited: Callable[[], str | None] | None = None,
) -> str:
    """The backend of one call.

    Args:
        items, width: the call's size, by which `auto` finds its rule: how many rows, pairs or edges
            it has, and how wide each is.
        unsuited: says why the kernels would be slow on this call, if so. It is asked only under `auto`
            and outside an export, where comparing a size would bound a dynamic one.
    """
    request = requested_backend()
    # A registered operator would drop tangents silently; the reference carries them.
    needs_reference = dtype.is_floating_point and is_transformed()
    if request != "auto":
        _check_name("VRKERNELS_BACKEND", request)
        backend, problem = _forced(request, operator, device, dtype)
        if needs_reference and backend != "reference":
            problem = "torch.func and forward-mode derivatives run only on the reference"
        if problem:
            raise BackendError(f"the {request} backend cannot run {operator}: {problem}")
        reason = "it was requested"
    elif needs_reference:
        backend = "reference"
        reason = "torch.func or forward mode is active"
    elif torch.compiler.is_exporting():
        backend = "reference"
        reason = "an exported program must run without this library"
    elif unsuited is not None and (flaw := unsuited()):
        backend = "reference"
        reason = flaw
    else:
        backend, reason = _automatic(operator, device, dtype, items, width)
    if not torch.compiler.is_compiling() and _request.log is not None:
        _request.log.append(Choice(operator, backend, reason, items, width))
    return backend
