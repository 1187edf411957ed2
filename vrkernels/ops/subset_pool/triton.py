"""Backward has each object look for the subsets that it is in, so it needs no atomics."""

from collections.abc import Container

import torch
import triton.language as tl
from torch import Tensor

from ..gpu.functions import INFINITY, grid, read, span
from ..gpu.launch import Kernel, Length, Pointer, constexpr
from ..registry import Gradients
from . import REDUCTIONS, Inputs
from .cpu import allocate

__all__ = ["allocate", "backward", "forward"]


@Kernel
def pool_forward(
    x: Pointer, subsets: Pointer, out: Pointer, ties: Pointer,
    n: Length, rows: Length, width: Length, tables: Length,
    F: constexpr, REDUCE: constexpr, ROWS: constexpr, COLUMNS: constexpr,
) -> None:  # fmt: skip
    """A program reduces some columns of some subsets of one sample.

    Grid: (B, rows / ROWS, F / COLUMNS).
    x: [B, n, F]. subsets: [tables, rows, width]. out: [B, rows, F]. ties: like `out`, if wanted: how many
    members reach the maximum.
    """
    b, row_block, column_block = grid(tl.cdiv(rows, ROWS), tl.cdiv(F, COLUMNS))
    row = span(row_block * ROWS, ROWS)
    column = span(column_block * COLUMNS, COLUMNS)
    total = tl.full([ROWS, COLUMNS], -INFINITY if REDUCE == "max" else 0.0, tl.float32)
    tied, size = tl.zeros([ROWS, COLUMNS], tl.float32), tl.zeros([ROWS], tl.float32)
    for place in range(width):
        member = tl.load(subsets + (b % tables * rows + row) * width + place, row < rows, other=-1)
        real = (member >= 0) & (member < n)
        value = read(x + (b * n + member)[:, None] * F + column, real[:, None] & (column < F))
        size += real.to(tl.float32)
        if REDUCE == "max":
            higher = real[:, None] & ((value > total) | (value != value))
            tied = tl.where(higher, 1.0, tied + (real[:, None] & (value == total)).to(tl.float32))
            total = tl.where(higher, value, total)
        else:
            total += value
    if REDUCE == "mean":
        total /= size[:, None]
    at, inside = (b * rows + row)[:, None] * F + column, (row < rows)[:, None] & (column < F)
    tl.store(out + at, tl.where(size[:, None] > 0, total, 0.0), inside)
    if ties is not None:
        tl.store(ties + at, tied, inside)


@Kernel
def pool_backward(
    x: Pointer, subsets: Pointer, top: Pointer, ties: Pointer, grad_out: Pointer, grad_x: Pointer,
    n: Length, rows: Length, width: Length, tables: Length,
    F: constexpr, REDUCE: constexpr, ROWS: constexpr, COLUMNS: constexpr, MEMBERS: constexpr,
) -> None:  # fmt: skip
    """A program sums some columns of one object's gradient over the subsets that hold it.

    Grid: (B, n, F / COLUMNS).
    x, grad_x: [B, n, F]. subsets: [tables, rows, width].
    grad_out, and under `max` top and ties: [B, rows, F].
    """
    b, own, column_block = grid(n, tl.cdiv(F, COLUMNS))
    item = b * n + own
    column = span(column_block * COLUMNS, COLUMNS)
    total = tl.zeros([ROWS, COLUMNS], tl.float32)
    for first in range(0, rows, ROWS):
        row = span(first, ROWS)
        times, size = tl.zeros([ROWS], tl.float32), tl.zeros([ROWS], tl.float32)
        for first_place in range(0, width, MEMBERS):
            place = span(first_place, MEMBERS)
            listed = subsets + (b % tables * rows + row)[:, None] * width + place
            member = tl.load(listed, (row < rows)[:, None] & (place < width), other=-1)
            times += tl.sum((member == own).to(tl.float32), 1)
            size += tl.sum(((member >= 0) & (member < n)).to(tl.float32), 1)
        if REDUCE == "mean":
            times /= tl.maximum(size, 1.0)
        at, inside = (b * rows + row)[:, None] * F + column, (times > 0)[:, None] & (column < F)
        grad = read(grad_out + at, inside) * times[:, None]
        if REDUCE == "max":
            wins = inside & (read(top + at, inside) == read(x + item * F + column, column < F))
            grad = tl.where(wins, grad / read(ties + at, wins), 0.0)
        total += grad
    tl.store(grad_x + item * F + column, tl.sum(total, 0), column < F)


def _arguments(a: Inputs) -> dict[str, object]:
    (_, n, F), (tables, rows, width) = a.x.shape, a.subsets.shape
    sizes = {"n": n, "rows": rows, "width": width, "tables": tables, "F": F}
    return {"x": a.x, "subsets": a.subsets, **sizes, "REDUCE": REDUCTIONS[a.reduce]}


def forward(a: Inputs, out: Tensor, ties: Tensor | None = None) -> None:
    (B, rows, F), run = out.shape, pool_forward.on(a.x)
    run(B * run.blocks(rows, "ROWS") * run.blocks(F, "COLUMNS"), **_arguments(a), out=out, ties=ties)


def backward(a: Inputs, saved: list[Tensor], grads: list[Tensor], needed: Container[str]) -> Gradients:
    top = ties = None
    if REDUCTIONS[a.reduce] == "max":
        top, ties = torch.empty_like(grads[0]), torch.empty_like(grads[0], dtype=torch.float32)
        forward(a, top, ties)
    (B, n, F), grad_x, run = a.x.shape, torch.empty_like(a.x), pool_backward.on(a.x)
    buffers = {"top": top, "ties": ties, "grad_out": grads[0], "grad_x": grad_x}
    run(B * n * run.blocks(F, "COLUMNS"), **_arguments(a), **buffers)
    return {"x": grad_x}
