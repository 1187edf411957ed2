"""Pools or gathers the members of subsets."""

import math
from typing import NamedTuple

from torch import Tensor

from ...backends import choose_backend
from ..arguments import Arguments, check_choice
from ..indices import checked_indices
from ..registry import register
from . import reference

REDUCTIONS = ("mean", "sum", "max")


class Inputs(NamedTuple):
    x: Tensor  # [B, n, F]
    subsets: Tensor  # [1 or B, rows, width]
    reduce: int

    def on_reference(self) -> tuple[Tensor]:
        return (reference.subset_pool(self.x, self.subsets, REDUCTIONS[self.reduce]),)


_fused = register(__name__, Inputs)


def _check(x: Tensor, subsets: Tensor, *axes: str) -> tuple[Arguments, Tensor, Tensor]:
    check = Arguments("x", x)
    x = check.floats("x", x, "...", "last")
    if x.dim() < 2:
        raise ValueError(f"x must be [B, n, ...], not {list(x.shape)}")
    check.integers("subsets", subsets, "1 or B", *axes)
    if subsets.shape[0] != 1 and subsets.shape[0] != x.shape[0]:
        raise ValueError(f"subsets must have a batch of 1 or {x.shape[0]}, not {subsets.shape[0]}")
    return check, x, subsets


def _pool(check: Arguments, x: Tensor, subsets: Tensor, reduce: str) -> Tensor:
    batch, n, *features = x.shape
    width = math.prod(features)
    count = batch * subsets.shape[1] * subsets.shape[2]
    backend = choose_backend("subset_pool", check.device, check.dtype, subsets=count, d=width)
    flat = x.reshape(batch, n, width)
    rows = checked_indices("subsets", subsets, n, padded=True).flatten(1, 2)
    if backend == "reference":
        with check.without_autocast():
            out = reference.subset_pool(flat, rows, reduce)
    else:
        out = _fused(flat, rows, REDUCTIONS.index(reduce), backend)[0]
    return out.view(batch, *subsets.shape[1:3], *features)


def subset_pool(x: Tensor, subsets: Tensor, reduce: str = "mean") -> Tensor:
    """Reduce the members of each subset by `mean`, `sum` or `max`.

    `x [B, n, ...]` and `subsets [1 or B, S, t, k]`, padded with -1, give `[B, S, t, ...]`. An
    empty subset gives zeros. Under `max`, ties share the gradient.
    """
    check_choice("reduce", reduce, REDUCTIONS)
    return _pool(*_check(x, subsets, "S", "t", "k"), reduce)


def subset_gather(x: Tensor, subsets: Tensor) -> Tensor:
    """List the members of each subset, in order.

    `x [B, n, ...]` and `subsets [1 or B, t, k]` give `[B, t, k, ...]`, with zeros for a -1.
    """
    check, x, subsets = _check(x, subsets, "t", "k")
    return _pool(check, x, subsets[..., None], "sum")
