"""Asks PyTorch what is watching a call. It has no public way to say, so these use private functions."""

from collections.abc import Iterable
from typing import Any

import torch
from torch.autograd import forward_ad

_PLAIN_TYPES = frozenset([torch.Tensor, torch.nn.Parameter, type(None)])


def is_transformed() -> bool:
    """Whether `torch.func` or forward-mode differentiation is active."""
    return forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()


def needs_dispatcher(tensors: Iterable[Any]) -> bool:
    """Whether a tracer, a dispatch mode or a tensor subclass has to see this call as one operator."""
    return (
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._is_tracing()
        or not _PLAIN_TYPES.issuperset(map(type, tensors))
    )


def is_batched(tensor: torch.Tensor) -> bool:
    """Whether `vmap` has wrapped it. The wrapper has no memory that a kernel could read."""
    return not torch._C._has_storage(tensor)
