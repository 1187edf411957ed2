"""Pools each subset's members. In backward each object looks for the subsets that it is in, which needs
no atomics. A member gets its subset's gradient: whole under `sum`, over the size under `mean`, and under
`max` over the number of ties, if it reaches the maximum.
"""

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
    sample, row_block, column_block = grid(tl.cdiv(rows, ROWS), tl.cdiv(F, COLUMNS))
    row = span(row_block * ROWS, ROWS)
    column = span(column_block * COLUMNS, COLUMNS)
    total = tl.full([ROWS, COLUMNS], -INFINITY if REDUCE == "max" else 0.0, tl.float32)
    tied = tl.zeros([ROWS, COLUMNS], tl.float32)
    size = tl.zeros([ROWS], tl.float32)
    for place in range(width):
        member = tl.load(subsets + (sample % tables * rows + row) * width + place, row < rows, other=-1)
        real = (member >= 0) & (member < n)
        value = read(x + (sample * n + member)[:, None] * F + column, real[:, None] & (column < F))
        size += real.to(tl.float32)
        if REDUCE == "max":
            higher = real[:, None] & ((value > total) | (value != value))  # NaN wins, and so shows
            tied = tl.where(higher, 1.0, tied + (real[:, None] & (value == total)).to(tl.float32))
            total = tl.where(higher, value, total)
        else:
            total += value
    if REDUCE == "mean":
        total /= size[:, None]
    offset = (sample * rows + row)[:, None] * F + column
    inside = (row < rows)[:, None] & (column < F)
    tl.store(out + offset, tl.where(size[:, None] > 0, total, 0.0), inside)
    if ties is not None:
        tl.store(ties + offset, tied, inside)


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
    sample, index, column_block = grid(n, tl.cdiv(F, COLUMNS))
    item = sample * n + index
    column = span(column_block * COLUMNS, COLUMNS)
    total = tl.zeros([ROWS, COLUMNS], tl.float32)
    for first in range(0, rows, ROWS):
        row = span(first, ROWS)
        membership = tl.zeros([ROWS], tl.float32)
        size = tl.zeros([ROWS], tl.float32)
        for first_place in range(0, width, MEMBERS):
            place = span(first_place, MEMBERS)
            listed = subsets + (sample % tables * rows + row)[:, None] * width + place
            member = tl.load(listed, (row < rows)[:, None] & (place < width), other=-1)
            membership += tl.sum((member == index).to(tl.float32), 1)
            size += tl.sum(((member >= 0) & (member < n)).to(tl.float32), 1)
        if REDUCE == "mean":
            membership /= tl.maximum(size, 1.0)
        offset = (sample * rows + row)[:, None] * F + column
        inside = (membership > 0)[:, None] & (column < F)
        grad = read(grad_out + offset, inside) * membership[:, None]
        if REDUCE == "max":
            wins = inside & (read(top + offset, inside) == read(x + item * F + column, column < F))
            grad = tl.where(wins, grad / read(ties + offset, wins), 0.0)
        total += grad
    tl.store(grad_x + item * F + column, tl.sum(total, 0), column < F)


def _arguments(inputs: Inputs) -> dict[str, object]:
    _, n, F = inputs.x.shape
    tables, rows, width = inputs.subsets.shape
    sizes = {"n": n, "rows": rows, "width": width, "tables": tables, "F": F}
    return {"x": inputs.x, "subsets": inputs.subsets, **sizes, "REDUCE": REDUCTIONS[inputs.reduce]}


def forward(inputs: Inputs, out: Tensor, ties: Tensor | None = None) -> None:
    B, rows, F = out.shape
    run = pool_forward.on(inputs.x)
    run(B * run.blocks(rows, "ROWS") * run.blocks(F, "COLUMNS"), **_arguments(inputs), out=out, ties=ties)


def backward(inputs: Inputs, saved: list[Tensor], grads: list[Tensor], needed: Container[str]) -> Gradients:
    top = None
    ties = None
    if REDUCTIONS[inputs.reduce] == "max":  # computed again, so that forward saves nothing
        top = torch.empty_like(grads[0])
        ties = torch.empty_like(grads[0], dtype=torch.float32)
        forward(inputs, top, ties)
    B, n, F = inputs.x.shape
    grad_x = torch.empty_like(inputs.x)
    run = pool_backward.on(inputs.x)
    buffers = {"top": top, "ties": ties, "grad_out": grads[0], "grad_x": grad_x}
    run(B * n * run.blocks(F, "COLUMNS"), **_arguments(inputs), **buffers)
    return {"x": grad_x}
