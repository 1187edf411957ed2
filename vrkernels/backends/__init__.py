"""Decides which backend takes a call. The first of these that applies settles it:

1. A backend is forced (`request`). If it cannot run the call, that is an error.
2. No kernel can run the call (`availability`), so the reference does.
3. `vrkernels tune` has timed a call like it (`measured`).
4. A shipped rule covers it (`shipped`).
"""

import importlib
from typing import Any, NamedTuple

import torch

from .. import _native, _torch_state, profiles
from . import availability, measured, request, shipped
from .availability import FAILED, WITH_CUDA_KERNELS, BackendError, FallbackWarning, backend_problem
from .request import requested_backend, use_backend
from .rule import Condition, Rule, Sizes, first_match, holds

__all__ = [
    "WITH_CUDA_KERNELS",
    "BackendError",
    "Choice",
    "FallbackWarning",
    "backend_problem",
    "choose_backend",
    "explain_backend",
    "requested_backend",
    "runs_eagerly_on_cpu",
    "use_backend",
]


class Choice(NamedTuple):
    """The `backend` of a call, the `reason` for it, and the `sizes` that the rules see of the call."""

    backend: str
    reason: str
    sizes: Sizes


class _Chosen(Exception):
    """Ends a call that is only being explained."""


_joined: dict[tuple[str, torch.device, torch.dtype], tuple[Any, tuple[Rule, ...], tuple[Rule, ...]]] = {}


def rules_for(operator: str, device: torch.device, dtype: torch.dtype) -> tuple[Rule, ...]:
    """The measured rules and the shipped ones, in the order in which they are tried."""
    defaults = shipped.rules_for(operator, device, dtype)
    timings = profiles.load(device)[0].timings.get(operator)
    if not timings:
        return defaults
    known = _joined.get((operator, device, dtype))
    if known is None or known[0] is not timings or known[1] is not defaults:
        rules = measured.laid_over(defaults, operator, timings.get(shipped.dtype_name(dtype), []))
        known = _joined[operator, device, dtype] = timings, defaults, rules
    return known[2]


def follow_rule(rule: Rule, operator: str, device: torch.device, dtype: torch.dtype) -> tuple[str, str]:
    """The first backend of that rule that can run, and the reason."""
    reason = rule.reason
    for backend in rule.backends:
        problem = backend_problem(backend, device, dtype)
        if problem is None:
            return backend, rule.reason
        reason = f"{backend} is unavailable: {problem}"
    # What is absent was left out at install. What is there and does not start would surprise.
    if rule.backends and availability.absence(backend, device, dtype) is None:
        availability.warn_of_fallback(operator, backend, str(problem))
    return "reference", reason


# torch.compile runs the next three functions once instead of tracing them. They see no size, so
# sizes stay symbolic.


@torch.compiler.assume_constant_result
def _forced(name: str, operator: str, device: torch.device, dtype: torch.dtype) -> tuple[str, str | None]:
    """The backend that serves the request, and why it cannot run, if so."""
    left_to_triton = name == "cuda" and device.type == "cuda" and operator not in WITH_CUDA_KERNELS
    backend = "triton" if left_to_triton else name
    return backend, backend_problem(backend, device, dtype)


@torch.compiler.assume_constant_result
def _deciding_conditions(operator: str, device: torch.device, dtype: torch.dtype) -> list[Condition]:
    """Each comparison becomes a guard, so they stop where all further rules give one backend."""
    rules = rules_for(operator, device, dtype)
    deciding = list(rules)
    while deciding and deciding[-1].backends == rules[-1].backends:
        deciding.pop()
    return [rule.condition for rule in deciding]


@torch.compiler.assume_constant_result
def _follow_nth_rule(index: int, operator: str, device: torch.device, dtype: torch.dtype) -> tuple[str, str]:
    return follow_rule(rules_for(operator, device, dtype)[index], operator, device, dtype)


def _by_rules(operator: str, device: torch.device, dtype: torch.dtype, sizes: Sizes) -> tuple[str, str]:
    if torch.compiler.is_compiling():
        index = first_match(_deciding_conditions(operator, device, dtype), sizes)
        return _follow_nth_rule(index, operator, device, dtype)
    for rule in rules_for(operator, device, dtype):
        if holds(rule.condition, sizes):
            break
    backend, reason = follow_rule(rule, operator, device, dtype)
    cause = FAILED and FAILED.get((operator, backend, device))
    # A checkpoint's two passes must save the same tensors, even if the kernel failed between them.
    # So there the call still enters the operator, in which the reference stands in.
    if cause and not (_torch_state.open_checkpoints() or _torch_state.is_in_backward()):
        return "reference", f"{backend} failed: {cause}"
    return backend, reason


def choose_backend(operator: str, device: torch.device, dtype: torch.dtype, **sizes: int) -> str:
    """The backend of one call. `shipped.SIZES` lists each operator's `sizes`.

    An operator calls this before it computes anything, which `explain_backend` relies on.
    """
    name = requested_backend()
    # A registered operator would drop tangents silently; the reference carries them.
    needs_reference = dtype.is_floating_point and _torch_state.is_transformed()
    if name != "auto":
        request.check_name("VRKERNELS_BACKEND", name)
        backend, problem = _forced(name, operator, device, dtype)
        if needs_reference and backend != "reference":
            problem = "torch.func and forward-mode derivatives run only on the reference"
        if problem:
            raise BackendError(f"the {name} backend cannot run {operator}: {problem}")
        reason = "it was requested"
    elif needs_reference:
        backend = "reference"
        reason = "torch.func or forward mode is active"
    elif _torch_state.is_exporting():  # before any size is compared, which would bound a dynamic one
        backend = "reference"
        reason = "an exported program must run without this library"
    else:
        backend, reason = _by_rules(operator, device, dtype, sizes)
    if not torch.compiler.is_compiling():
        if request.current.only_explains:
            raise _Chosen(Choice(backend, reason, sizes))
        request.pin_to_checkpoints(name)
    return backend


def runs_eagerly_on_cpu(*tensors: torch.Tensor | None) -> bool:
    """Whether a module may hand these float32 tensors to a helper kernel that has no rules.

    A tracer gets the plain PyTorch form, which it can fuse, and which looks at no values.
    """
    if _torch_state.needs_dispatcher(tensors) or _torch_state.is_transformed():
        return False
    name = requested_backend()
    if name not in ("auto", "cpu") or not _native.cpu or torch.is_autocast_enabled("cpu"):
        return False
    for tensor in tensors:
        if tensor is not None and not (tensor.is_cpu and tensor.dtype is torch.float32):
            return False
    request.pin_to_checkpoints(name)
    return True


def explain_backend(operator: str, /, *args: Any, **kwargs: Any) -> Choice:
    """Say which backend a call would take, and why, without running it.

    Args:
        operator: the name of a public operator, such as `"lowrank_gcn"`.
        args, kwargs: the call's arguments. Wrong shapes, dtypes and options raise as in the call, and
            so does a forced backend that cannot run it. No tensor's values are read.

    Returns:
        An object with the strings `backend` and `reason`.
    """
    if operator not in shipped.PUBLIC_OPERATORS:
        raise ValueError(f"operator must be one of {', '.join(shipped.PUBLIC_OPERATORS)}, not {operator!r}")
    function = getattr(importlib.import_module("vrkernels"), operator)
    request.current.only_explains = True
    try:
        function(*args, **kwargs)
    except _Chosen as chosen:
        return chosen.args[0]
    finally:
        request.current.only_explains = False
    raise AssertionError(f"{operator} chose no backend")
