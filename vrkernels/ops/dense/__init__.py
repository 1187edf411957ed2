"""`F.linear`, on our own CPU product where that is faster than PyTorch's. It is not public."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ... import _native
from ...backends import choose_backend, requested_backend
from ..registry import register

_LEAST_WORK = 2**22  # multiplications; below it, the call costs more than it saves
_LEAST_SIDE = 32
# MKL, PyTorch's BLAS on x86, runs at about half the chip's rate on AMD.
_BLAS_IS_SLOW = "amd" in _native.features and torch.backends.mkl.is_available()


class Inputs(NamedTuple):
    x: Tensor  # [rows, inputs]
    weight: Tensor
    bias: Tensor | None

    def on_reference(self) -> tuple[Tensor]:
        return (F.linear(*self),)


_fused = register(__name__, Inputs)


def can_multiply(x: Tensor, weight: Tensor) -> bool:
    """Whether our CPU product may take `x @ weight.T`, and it is large enough to repay the call."""
    if torch.compiler.is_exporting():  # before any size is compared, which would bound a dynamic one
        return False
    if not x.is_cpu or not x.dtype == weight.dtype == torch.float32 or torch.is_autocast_enabled("cpu"):
        return False
    outputs, inputs = weight.shape
    if x.numel() * outputs < _LEAST_WORK or min(outputs, inputs, x.numel() // inputs) < _LEAST_SIDE:
        return False
    if requested_backend() not in ("auto", "cpu") or x.shape[-1] != inputs:
        return False
    return choose_backend("dense", x.device, x.dtype) == "cpu"


def _suits(x: Tensor, weight: Tensor) -> bool:
    return can_multiply(x, weight) and (_BLAS_IS_SLOW or requested_backend() == "cpu")


def dense(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if not _suits(x, weight):
        return F.linear(x, weight, bias)
    return _fused(x.flatten(0, -2), weight, bias, "cpu")[0].view(*x.shape[:-1], -1)
