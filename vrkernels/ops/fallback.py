"""Lets the reference stand in for a kernel that cannot be built or launched.

It happens inside the operator, so it also covers a backward kernel, a compiled graph, and
activation checkpointing, whose second forward pass must save what the first one saved.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from ..backends.availability import FAILED, BackendError, describe, warn_of_fallback

Result = TypeVar("Result")
_OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory|ALLOC_FAILED|bad_alloc")


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, (torch.OutOfMemoryError, MemoryError)) or bool(_OUT_OF_MEMORY.search(str(error)))


def attempt(
    operator: str,
    backend: str,
    device: torch.device,
    forced: bool,
    on_kernels: Callable[[], Result],
    on_reference: Callable[[], Result],
) -> Result:
    """The kernels' result. The arguments have been checked, so an error in them is the backend's own."""
    if FAILED and not forced and (operator, backend, device) in FAILED:
        return on_reference()
    try:
        return on_kernels()
    except Exception as error:
        if is_out_of_memory(error):
            raise
        cause = describe(error)
        if forced:
            raise BackendError(f"the {backend} backend cannot run {operator}: {cause}") from error
    result = on_reference()  # if this raises too, the kernels were not at fault
    FAILED[operator, backend, device] = cause
    warn_of_fallback(operator, backend, cause)
    return result


def reference_outputs(inputs: Any) -> tuple[Tensor, ...]:
    with torch.autocast(inputs[0].device.type, enabled=False):
        return inputs.on_reference()


def reference_gradients(
    inputs: Any, needed: Sequence[str], grads: Sequence[Tensor | None]
) -> dict[str, Tensor]:
    """Repeats forward. `torch.func` also records inside a registered operator, where autograd does not."""

    def outputs_of(leaves: dict[str, Tensor]) -> list[Tensor]:
        outputs = reference_outputs(inputs._replace(**leaves))
        return [output for output, grad in zip(outputs, grads, strict=True) if grad is not None]

    _, pull_back, *_ = torch.func.vjp(outputs_of, {name: getattr(inputs, name) for name in needed})
    return pull_back([grad for grad in grads if grad is not None])[0]
