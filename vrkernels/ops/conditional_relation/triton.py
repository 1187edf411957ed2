"""cuBLAS multiplies all sizes at once, between a pooling kernel and an elementwise one.

A *row* is one (sample, k), and a *draw* one (size, subset). A *head* is the weight or the gate's.
`g` is the mean of a draw's members, and `P` the width of `pooled`.

    pooled = [g; g * cond], for each draw and row      relation_pool
    linear = pooled weight[..., :P]ᵀ                   cuBLAS, batched over sizes
    share  = cond weight[..., P:]ᵀ                     cuBLAS, once for each distinct condition
    out    = mean of ELU(linear + share + bias)        relation_activate, with the gate

Backward takes the gradient through the activations, sums it over the rows of each condition, has
cuBLAS take both through the weights, and spreads the gradient of `pooled` over the objects.

The CPU halves the multiplicative form's products by folding each condition into its own copy of the weights.
Here those copies would pass through memory five times, to serve a few dozen rows each. A GPU multiplies
faster than that.
"""

from collections.abc import Container
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..gpu.functions import dot, elu, elu_slope, grid, only_if, read, sigmoid, span
from ..gpu.launch import Block, Kernel, Length, Pointer, constexpr
from ..registry import Gradients
from . import Inputs


@Kernel
def relation_pool(
    x: Pointer, cond: Pointer, subsets: Pointer, pooled: Pointer, sizes: Pointer,
    rows: Length, n: Length, K: Length, draws: Length, width: Length,
    conds: Length, cond_repeat: Length, tables: Length, subsets_repeat: Length,
    d: constexpr, PRODUCTS: constexpr, PARTS: constexpr, DRAWS: constexpr, COLUMNS: constexpr,
) -> None:  # fmt: skip
    """A program pools some columns of one row for all draws, so each object leaves memory once.

    Grid: (B, K, PARTS), where PARTS is d / COLUMNS. PRODUCTS is C in the multiplicative form, or else 0.
    x: [B, n, K, d]. cond: [conds, C, d]. subsets: [tables, draws, width].
    pooled: [draws, rows, 1 + PRODUCTS, d]. sizes: [draws, rows], each draw's number of members.
    """
    sample, k, part = grid(K, PARTS)
    column = span(part * COLUMNS, COLUMNS)
    x += (sample * n * K + k) * d
    subsets += sample // subsets_repeat % tables * draws * width
    for first in range(0, draws, DRAWS):
        draw = span(first, DRAWS)
        total = tl.zeros([DRAWS, COLUMNS], tl.float32)
        size = tl.zeros([DRAWS], tl.float32)
        for place in tl.range(width, loop_unroll_factor=4):
            member = tl.load(subsets + draw * width + place, draw < draws, other=-1).to(tl.int64)
            listed = (member >= 0) & (member < n)
            total += read(x + (member * K * d)[:, None] + column, listed[:, None] & (column < d))
            size += listed.to(tl.float32)
        mean = total / tl.maximum(size, 1.0)[:, None]
        draw_row = draw * rows + sample * K + k
        out = pooled + draw_row[:, None] * ((1 + PRODUCTS) * d) + column
        inside = (draw < draws)[:, None] & (column < d)
        tl.store(sizes + draw_row, size, only_if(draw < draws, part == 0))
        tl.store(out, mean, inside)
        for c in range(PRODUCTS):
            condition = read(cond + (sample // cond_repeat % conds * PRODUCTS + c) * d + column, column < d)
            tl.store(out + (1 + c) * d, tl.where(size[:, None] > 0, mean * condition, 0.0), inside)


@triton.jit
def _locate(
    rows: Block, K: Block, S: Block, e: constexpr, ROWS: constexpr, COLUMNS: constexpr
) -> tuple[Block, Block, Block, Block, Block]:
    """This program's size, rows and columns, each row's sample, and the tile's offsets in the output."""
    s, row_block, column_block = grid(tl.cdiv(rows, ROWS), tl.cdiv(e, COLUMNS))
    row = span(row_block * ROWS, ROWS)
    column = span(column_block * COLUMNS, COLUMNS)
    sample = row.to(tl.int32) // K  # dividing is several times slower in 64 bits
    out_row = (sample.to(tl.int64) * S + s) * K + row - sample * K
    return s, row, column, sample, out_row[:, None] * e + column


@triton.jit
def _shifts(
    share: Pointer, bias: Pointer, gate_bias: Pointer, s: Block, sample: Block, column: Block, inside: Block,
    S: Block, conds: Block, cond_repeat: Block, e: constexpr,
) -> tuple[Block, Block]:  # fmt: skip
    """What all draws add to `linear`: the condition's share plus the bias, for each head."""
    share_row = (sample // cond_repeat % conds).to(tl.int64) * S + s
    share += share_row[:, None] * e + column
    shift = read(share, inside) + read(bias + s * e + column, column < e)
    gate_shift = tl.zeros_like(shift)
    if gate_bias is not None:
        gate_share = share + tl.cast(S, tl.int64) * e * conds
        gate_shift = read(gate_share, inside) + read(gate_bias + s * e + column, column < e)
    return shift, gate_shift


@triton.jit
def _count_draws(sizes: Pointer, s: Block, row: Block, rows: Block, t: Block) -> Block:
    """How many of a size's draws have members, but at least one."""
    drawn = tl.zeros(row.shape, tl.float32)
    for draw in range(t):
        drawn += (read(sizes + (s * t + draw) * rows + row, row < rows) > 0).to(tl.float32)
    return tl.maximum(drawn, 1.0)[:, None]


@Kernel
def relation_activate(
    linear: Pointer, share: Pointer, bias: Pointer, gate_bias: Pointer, sizes: Pointer, out: Pointer,
    rows: Length, K: Length, S: Length, t: Length, conds: Length, cond_repeat: Length,
    e: constexpr, ROWS: constexpr, COLUMNS: constexpr,
) -> None:  # fmt: skip
    """A program activates one tile of each of a size's draws, and takes their mean.

    Grid: (S, rows / ROWS, e / COLUMNS).
    linear: [heads, S, t, rows, e]. share: [heads, conds, S, e]. bias, gate_bias: [S, e].
    sizes: [S, t, rows]. out: [B, S, K, e].
    """
    s, row, column, sample, out_offset = _locate(rows, K, S, e, ROWS, COLUMNS)
    inside = (row < rows)[:, None] & (column < e)
    shift, gate_shift = _shifts(share, bias, gate_bias, s, sample, column, inside, S, conds, cond_repeat, e)
    head_size = tl.cast(S, tl.int64) * t * rows * e
    total = tl.zeros([ROWS, COLUMNS], tl.float32)
    for draw in range(t):
        draw_row = (s * t + draw) * rows + row
        offset = draw_row[:, None] * e + column
        result = elu(read(linear + offset, inside) + shift)
        if gate_bias is not None:
            result *= sigmoid(read(linear + head_size + offset, inside) + gate_shift)
        total += tl.where(read(sizes + draw_row, row < rows)[:, None] > 0, result, 0.0)
    tl.store(out + out_offset, total / _count_draws(sizes, s, row, rows, t), inside)


@Kernel
def relation_activate_backward(
    linear: Pointer, share: Pointer, bias: Pointer, gate_bias: Pointer, sizes: Pointer,
    grad_out: Pointer, grad_linear: Pointer,
    rows: Length, K: Length, S: Length, t: Length, conds: Length, cond_repeat: Length,
    e: constexpr, ROWS: constexpr, COLUMNS: constexpr,
) -> None:  # fmt: skip
    """A program takes one tile of the output's gradient back to each of a size's draws.

    The grid and the first five pointers are `relation_activate`'s.
    grad_out: [B, S, K, e]. grad_linear: [heads, S, t, rows, e], zero for an empty draw.
    """
    s, row, column, sample, out_offset = _locate(rows, K, S, e, ROWS, COLUMNS)
    inside = (row < rows)[:, None] & (column < e)
    shift, gate_shift = _shifts(share, bias, gate_bias, s, sample, column, inside, S, conds, cond_repeat, e)
    head_size = tl.cast(S, tl.int64) * t * rows * e
    incoming = read(grad_out + out_offset, inside) / _count_draws(sizes, s, row, rows, t)
    for draw in range(t):
        draw_row = (s * t + draw) * rows + row
        offset = draw_row[:, None] * e + column
        used = read(sizes + draw_row, row < rows)[:, None] > 0
        value = read(linear + offset, inside) + shift
        grad = incoming
        if gate_bias is not None:
            gate = sigmoid(read(linear + head_size + offset, inside) + gate_shift)
            grad *= gate
            to_gate = tl.where(used, grad * elu(value) * (1 - gate), 0.0)
            tl.store(grad_linear + head_size + offset, to_gate, inside)
        tl.store(grad_linear + offset, tl.where(used, grad * elu_slope(value), 0.0), inside)


@Kernel
def relation_spread(
    cond: Pointer, subsets: Pointer, pooled: Pointer, sizes: Pointer, grad_pooled: Pointer,
    grad_x: Pointer, cond_parts: Pointer,
    rows: Length, n: Length, K: Length, draws: Length, width: Length,
    conds: Length, cond_repeat: Length, tables: Length, subsets_repeat: Length,
    d: constexpr, PRODUCTS: constexpr, PARTS: constexpr,
    OBJECTS: constexpr, DRAWS: constexpr, COLUMNS: constexpr, PRECISION: constexpr,
) -> None:  # fmt: skip
    """A program sums some columns of one row's gradients over all draws.

    For the objects that is a product with the draws' membership matrix, which needs no atomics.
    The grid and the first four pointers are `relation_pool`'s. grad_pooled: like `pooled`.
    grad_x: [B, n, K, d]. cond_parts: [rows, PRODUCTS, d], what `g * cond` gives the condition.
    """
    sample, k, part = grid(K, PARTS)
    row = sample * K + k
    column = span(part * COLUMNS, COLUMNS)
    cond += sample // cond_repeat % conds * (PRODUCTS * d)
    subsets += sample // subsets_repeat % tables * draws * width
    for first_object in range(0, n, OBJECTS):
        item = span(first_object, OBJECTS)
        total = tl.zeros([OBJECTS, COLUMNS], tl.float32)
        for first in range(0, draws, DRAWS):
            draw = span(first, DRAWS)
            size = read(sizes + draw * rows + row, draw < draws)[:, None]
            offset = (draw * rows + row)[:, None] * ((1 + PRODUCTS) * d) + column
            live = (size > 0) & (column < d)
            grad = read(grad_pooled + offset, live)
            for c in range(PRODUCTS):
                grad += read(grad_pooled + offset + (1 + c) * d, live) * read(
                    cond + c * d + column, column < d
                )
            membership = tl.zeros([OBJECTS, DRAWS], tl.float32)
            for place in range(width):
                member = tl.load(subsets + draw * width + place, draw < draws, other=-1)
                membership += (member == item[:, None]).to(tl.float32)
            grad = tl.where(live, grad / size, 0.0).to(grad_x.dtype.element_ty)
            total = dot(membership.to(grad.dtype), grad, total, PRECISION)
        out = grad_x + ((sample * n + item) * K + k)[:, None] * d + column
        tl.store(out, total, (item < n)[:, None] & (column < d))

    for c in range(PRODUCTS):
        to_cond = tl.zeros([DRAWS, COLUMNS], tl.float32)
        for first in range(0, draws, DRAWS):
            draw = span(first, DRAWS)
            offset = (draw * rows + row)[:, None] * ((1 + PRODUCTS) * d) + column
            live = (draw < draws)[:, None] & (column < d)
            to_cond += read(grad_pooled + offset + (1 + c) * d, live) * read(pooled + offset, live)
        tl.store(cond_parts + (row * PRODUCTS + c) * d + column, tl.sum(to_cond, 0), column < d)


def _weights(inputs: Inputs) -> dict[str, Tensor]:
    """Each head's weight, by the name of its gradient."""
    if inputs.gate_weight is None:
        return {"weight": inputs.weight}
    return {"weight": inputs.weight, "gate_weight": inputs.gate_weight}


def _split(weight: Tensor, pooled_width: int) -> tuple[Tensor, Tensor]:
    """Views that cuBLAS takes as they are: `[S, e, P]` for `pooled`, and `[S e, C d]` for the condition."""
    return weight[:, :, :pooled_width], weight.flatten(0, 1)[:, pooled_width:]


def allocate(inputs: Inputs) -> list[Tensor]:
    """The output, `pooled`, each draw's size, `linear` and `share`."""
    B, _, K, d = inputs.x.shape
    S, e, fan_in = inputs.weight.shape
    conds, C, _ = inputs.cond.shape
    rows = inputs.subsets.shape[2] * B * K
    heads = len(_weights(inputs))
    new = inputs.x.new_empty
    return [
        new(B, S, K, e),
        new(S, rows, fan_in - C * d),
        new(S, rows, dtype=torch.float32),
        new(heads, S, rows, e),
        new(heads, conds, S * e),
    ]


def _over_objects(kernel: Kernel, inputs: Inputs, **pointers: Any) -> None:
    """Launches `relation_pool` or `relation_spread`."""
    B, n, K, d = inputs.x.shape
    tables, S, t, width = inputs.subsets.shape
    conds, C, _ = inputs.cond.shape
    run = kernel.on(inputs.x)
    parts = max(1, run.blocks(d, "COLUMNS"))
    run(
        B * K * parts, **pointers, cond=inputs.cond, subsets=inputs.subsets,
        rows=B * K, n=n, K=K, draws=S * t, width=width,
        conds=conds, cond_repeat=inputs.cond_repeat, tables=tables, subsets_repeat=inputs.subsets_repeat,
        d=d, PRODUCTS=C if inputs.multiplicative else 0, PARTS=parts,
    )  # fmt: skip


def _over_outputs(kernel: Kernel, inputs: Inputs, **pointers: Any) -> None:
    """Launches `relation_activate` or its backward."""
    B, _, K, _ = inputs.x.shape
    S, e = inputs.bias.shape
    run = kernel.on(inputs.x)
    run(
        S * run.blocks(B * K, "ROWS") * run.blocks(e, "COLUMNS"),
        **pointers, bias=inputs.bias, gate_bias=inputs.gate_bias,
        rows=B * K, K=K, S=S, t=inputs.subsets.shape[2], e=e,
        conds=inputs.cond.shape[0], cond_repeat=inputs.cond_repeat,
    )  # fmt: skip


def forward(
    inputs: Inputs, out: Tensor, pooled: Tensor, sizes: Tensor, linear: Tensor, share: Tensor
) -> None:
    _over_objects(relation_pool, inputs, x=inputs.x, pooled=pooled, sizes=sizes)
    cond = inputs.cond.flatten(1)
    for head, weight in enumerate(_weights(inputs).values()):
        for_pooled, for_cond = _split(weight, pooled.shape[2])
        torch.bmm(pooled, for_pooled.mT, out=linear[head])
        torch.mm(cond, for_cond.T, out=share[head])
    _over_outputs(relation_activate, inputs, linear=linear, share=share, sizes=sizes, out=out)


def backward(inputs: Inputs, saved: list[Tensor], grads: list[Tensor], needed: Container[str]) -> Gradients:
    pooled, sizes, linear, share = saved
    B, _, K, d = inputs.x.shape
    conds, C, _ = inputs.cond.shape
    heads, S, _, e = linear.shape
    grad_linear = torch.empty_like(linear)
    _over_outputs(
        relation_activate_backward, inputs,
        linear=linear, share=share, sizes=sizes, grad_out=grads[0], grad_linear=grad_linear,
    )  # fmt: skip

    # Rows go through the conditions `laps` times, and stay with each for `cond_repeat` samples.
    laps = B // max(1, conds * inputs.cond_repeat)
    by_condition = grad_linear.view(
        heads, S, inputs.subsets.shape[2] * laps, conds, inputs.cond_repeat * K, e
    )
    grad_share = share.new_empty(heads, conds, S, e)
    torch.sum(by_condition, (2, 4), out=grad_share.transpose(1, 2))
    found: Gradients = dict(zip(("bias", "gate_bias"), grad_share.sum(1).unbind(), strict=False))

    cond = inputs.cond.flatten(1)
    grad_cond = torch.empty_like(cond)
    grad_pooled = torch.empty_like(pooled)
    for head, (name, weight) in enumerate(_weights(inputs).items()):
        to_linear = grad_linear[head]
        to_share = grad_share[head].flatten(1)
        for_pooled, for_cond = _split(weight, pooled.shape[2])
        # The first head overwrites, and the gate adds.
        torch.baddbmm(grad_pooled, to_linear, for_pooled, beta=head, out=grad_pooled)
        torch.addmm(grad_cond, to_share, for_cond, beta=head, out=grad_cond)
        if name in needed:
            found[name] = torch.empty_like(weight)
            to_pooled_part, to_cond_part = _split(found[name], pooled.shape[2])
            torch.bmm(to_linear.mT, pooled, out=to_pooled_part)
            torch.mm(to_share.T, cond, out=to_cond_part)

    grad_x = torch.empty_like(inputs.x)
    cond_parts = sizes.new_empty(laps, conds, inputs.cond_repeat * K, C * d if inputs.multiplicative else 0)
    _over_objects(
        relation_spread, inputs,
        pooled=pooled, sizes=sizes, grad_pooled=grad_pooled, grad_x=grad_x, cond_parts=cond_parts,
    )  # fmt: skip
    if inputs.multiplicative:
        grad_cond += cond_parts.sum((0, 2))
    return found | {"x": grad_x, "cond": grad_cond}
