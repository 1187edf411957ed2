"""`F.linear`, on our own CPU product where that is faster than PyTorch's. It is not public."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ...backends import choose_backend, requested_backend
from ..registry import register


class Inputs(NamedTuple):
    x: Tensor  # [rows, inputs]
    weight: Tensor
    bias: Tensor | None

    def multiply_adds(self) -> int:
        return self.x.shape[0] * self.weight.numel()

    def on_reference(self) -> tuple[Tensor]:
        return (F.linear(*self),)


_fused = register(__name__, Inputs)
_MANY_ROWS = 2**20


def size_or(size: int, stand_in: int) -> int:
    """`stand_in` for a size that torch.compile keeps symbolic.

    Comparing such a size makes a guard. Each layer would bring its own, and a module would be compiled
    again for every combination of their outcomes.
    """
    if not torch.compiler.is_compiling():
        return size
    from torch.fx.experimental.symbolic_shapes import has_static_value  # it imports SymPy

    return size if has_static_value(size) else stand_in


def takes_cpu_kernel(operator: str, x: Tensor, weight: Tensor) -> bool:
    """For a layer that computes `x @ weight.T`. It has only a float32 CPU kernel, so no other is forced."""
    if not x.is_cpu or not x.dtype == weight.dtype == torch.float32 or torch.is_autocast_enabled("cpu"):
        return False
    outputs, inputs = weight.shape
    if requested_backend() not in ("auto", "cpu") or x.dim() < 2 or x.shape[-1] != inputs:
        return False
    rows = size_or(math.prod(x.shape[:-1]), _MANY_ROWS)
    work = rows * inputs * outputs
    backend = choose_backend(operator, x.device, x.dtype, multiplications=work, outputs=outputs, rows=rows)
    return backend == "cpu" and work > 0


def dense(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if not takes_cpu_kernel("dense", x, weight):
        return F.linear(x, weight, bias)
    return _fused(x.flatten(0, -2), weight, bias, "cpu")[0].view(*x.shape[:-1], weight.shape[0])
