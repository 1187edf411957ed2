"""A dense layer on `[x; x * c₁; x * c₂...]`. It is not public."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..dense import dense, size_or, takes_cpu_kernel
from ..registry import register

_LEAST_ROWS = 12  # under one condition; the kernel cannot take fewer than fill its tile


class Inputs(NamedTuple):
    x: Tensor  # [B, rows, d]
    cond: Tensor  # [B, C, d]
    weight: Tensor  # [e, (1 + C) d]

    def multiply_adds(self) -> int:
        return self.x.shape[0] * self.x.shape[1] * self.weight.numel()

    def on_reference(self) -> tuple[Tensor]:
        products = (self.x * each[:, None] for each in self.cond.unbind(1))
        return (torch.cat([self.x, *products], -1) @ self.weight.T,)


_fused = register(__name__, Inputs)


def modulated(x: Tensor, conditions: tuple[Tensor, ...], weight: Tensor, bias: Tensor) -> Tensor:
    """`x [..., rows, d]` and conditions `[..., d]`, whose leading axes broadcast, give `[..., rows, e]`."""
    own, *others = weight.split(x.shape[-1], 1)
    if (
        conditions
        and takes_cpu_kernel("modulated", x, own)
        and size_or(x.shape[-2], 0) >= _LEAST_ROWS
        and all(each.shape[:-1] == x.shape[:-2] for each in conditions)
    ):
        cond = torch.stack(conditions, -2).reshape(-1, len(conditions), x.shape[-1])
        out = _fused(x.reshape(-1, *x.shape[-2:]), cond, weight, "cpu")[0]
        return out.view(*x.shape[:-1], -1) + bias
    # x's own share is computed once, however many conditions it is broadcast to.
    out = dense(x, own, bias)
    for part, condition in zip(others, conditions, strict=True):
        out = out + dense(x * condition[..., None, :], part)
    return out
