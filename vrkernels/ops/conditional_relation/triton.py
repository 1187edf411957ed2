"""One launch for all sizes. A program takes a tile of one size's rows, a row being (sample, k).

It pools its rows once, then multiplies them by the whole weight. Unlike on the CPU, the
condition's share is not computed apart: on tensor cores that would cost more in launches than it
saves in arithmetic.
"""

from collections.abc import Container

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..gpu.functions import elu, elu_slope, multiply, program, read, sigmoid, span
from ..gpu.launch import Block, Kernel, Length, Pointer, constexpr
from ..registry import Gradients
from . import Inputs


@triton.jit
def _join(
    objects: Pointer, members: Pointer, cond: Pointer, joined: Pointer, real: Block,
    n: Block, K: Block, width: Block, d: constexpr, C: constexpr, FAN_IN: constexpr, COLUMNS: constexpr,
) -> Block:  # fmt: skip
    """Writes one draw's `[g; g * cond; cond]`, and returns each row's number of members."""
    size = tl.zeros(real.shape, tl.float32)
    for place in range(width):
        member = tl.load(members + place, real, other=-1)
        size += ((member >= 0) & (member < n)).to(tl.float32)
    for first in range(0, d, COLUMNS):
        column = span(first, COLUMNS)
        inside, g = real[:, None] & (column < d), tl.zeros([real.shape[0], COLUMNS], tl.float32)
        for place in range(width):
            member = tl.load(members + place, real, other=-1).to(tl.int64)
            listed = (member >= 0) & (member < n)
            g += read((objects + member * K * d)[:, None] + column, inside & listed[:, None])
        g /= tl.maximum(size, 1.0)[:, None]
        out = joined[:, None] + column
        tl.store(out, g, inside)
        for c in range(C):
            condition = read(cond[:, None] + c * d + column, inside & (size > 0)[:, None])
            tl.store(out + FAN_IN - (C - c) * d, condition, inside)
            if (1 + C) * d < FAN_IN:
                tl.store(out + (1 + c) * d, g * condition, inside)
    return size


@triton.jit
def _affine(
    joined: Pointer, real: Block, weight: Pointer, bias: Pointer, unit: Block, is_unit: Block,
    FAN_IN: constexpr, DEPTH: constexpr, PRECISION: constexpr,
) -> Block:  # fmt: skip
    total = tl.zeros([real.shape[0], unit.shape[0]], tl.float32)
    total = multiply(total, joined, real, 1, weight + unit * FAN_IN, is_unit, 1, FAN_IN, DEPTH, PRECISION)
    return total + read(bias + unit, is_unit)


@triton.jit
def _count_draws(sizes: Pointer, real: Block, rows: Block, t: Block) -> Block:
    drawn = tl.zeros(real.shape, tl.float32)
    for _ in range(t):
        drawn += (read(sizes, real) > 0).to(tl.float32)
        sizes += rows
    return tl.maximum(drawn, 1.0)


@Kernel
def relation_forward(
    x: Pointer, cond: Pointer, subsets: Pointer, weight: Pointer, bias: Pointer,
    gate_weight: Pointer, gate_bias: Pointer,
    out: Pointer, joined: Pointer, linear: Pointer, sizes: Pointer,
    rows: Length, n: Length, K: Length, S: Length, t: Length, width: Length,
    conds: Length, cond_repeat: Length, tables: Length, subsets_repeat: Length,
    d: constexpr, e: constexpr, C: constexpr, FAN_IN: constexpr, HEADS: constexpr,
    ROWS: constexpr, COLUMNS: constexpr, DEPTH: constexpr, PRECISION: constexpr,
) -> None:  # fmt: skip
    s, row = program() // tl.cdiv(rows, ROWS), span(program() % tl.cdiv(rows, ROWS) * ROWS, ROWS)
    real, b, k = row < rows, row // K, row % K
    for draw in range(t):
        at = (s * t + draw) * rows + row
        size = _join(
            x + (b * n * K + k) * d,
            subsets + ((b // subsets_repeat % tables * S + s) * t + draw) * width,
            cond + b // cond_repeat % conds * (C * d),
            joined + at * FAN_IN, real, n, K, width, d, C, FAN_IN, COLUMNS,
        )  # fmt: skip
        tl.store(sizes + at, size, real)
    tl.debug_barrier()

    drawn = _count_draws(sizes + s * t * rows + row, real, rows, t)
    for first in range(0, e, COLUMNS):
        column = span(first, COLUMNS)
        inside, total = real[:, None] & (column < e), tl.zeros([ROWS, COLUMNS], tl.float32)
        for draw in range(t):
            at, unit = (s * t + draw) * rows + row, s * e + column
            operand, saved = joined + at * FAN_IN, linear + at[:, None] * (HEADS * e) + column
            h = _affine(operand, real, weight, bias, unit, column < e, FAN_IN, DEPTH, PRECISION)
            tl.store(saved, h, inside)
            h = elu(h)
            if HEADS == 2:
                gate = _affine(
                    operand, real, gate_weight, gate_bias, unit, column < e, FAN_IN, DEPTH, PRECISION
                )
                tl.store(saved + e, gate, inside)
                h *= sigmoid(gate)
            total += tl.where(read(sizes + at, real)[:, None] > 0, h, 0.0)
        tl.store(out + ((b * S + s) * K + k)[:, None] * e + column, total / drawn[:, None], inside)


@Kernel
def relation_backward(
    weight: Pointer, gate_weight: Pointer, linear: Pointer, sizes: Pointer, grad_out: Pointer,
    grad_linear: Pointer, grad_joined: Pointer, grad_bias: Pointer,
    rows: Length, K: Length, S: Length, t: Length, e: constexpr, FAN_IN: constexpr, HEADS: constexpr,
    ROWS: constexpr, COLUMNS: constexpr, DEPTH: constexpr, PRECISION: constexpr,
) -> None:  # fmt: skip
    """A program takes a tile of one draw's rows, back through the activations and the weight."""
    group, tile = program() // tl.cdiv(rows, ROWS), program() % tl.cdiv(rows, ROWS)
    s, row = group // t, span(tile * ROWS, ROWS)
    real, at = row < rows, group * rows + row
    used = read(sizes + at, real) > 0
    drawn = _count_draws(sizes + s * t * rows + row, real, rows, t)
    for first in range(0, e, COLUMNS):
        column = span(first, COLUMNS)
        inside, live = real[:, None] & (column < e), used[:, None] & (column < e)
        incoming = grad_out + ((row // K * S + s) * K + row % K)[:, None] * e + column
        place, partial = at[:, None] * (HEADS * e) + column, program() * (HEADS * e) + column
        grad, h = read(incoming, live) / drawn[:, None], read(linear + place, live)
        if HEADS == 2:
            gate = sigmoid(read(linear + place + e, live))
            grad *= gate
            grad_gate = grad * elu(h) * (1 - gate)
            tl.store(grad_linear + place + e, grad_gate, inside)
            tl.store(grad_bias + partial + e, tl.sum(grad_gate, 0), column < e)
        grad *= elu_slope(h)
        tl.store(grad_linear + place, grad, inside)
        tl.store(grad_bias + partial, tl.sum(grad, 0), column < e)
    tl.debug_barrier()

    for first in range(0, FAN_IN, COLUMNS):
        column, left = span(first, COLUMNS), grad_linear + at * (HEADS * e)
        right, exists = s * e * FAN_IN + column, column < FAN_IN
        total = tl.zeros([ROWS, COLUMNS], tl.float32)
        total = multiply(total, left, real, 1, weight + right, exists, FAN_IN, e, DEPTH, PRECISION)
        if HEADS == 2:
            total = multiply(
                total, left + e, real, 1, gate_weight + right, exists, FAN_IN, e, DEPTH, PRECISION
            )
        tl.store(grad_joined + at[:, None] * FAN_IN + column, total, real[:, None] & exists)


@Kernel
def relation_spread(
    cond: Pointer, subsets: Pointer, joined: Pointer, sizes: Pointer, grad_joined: Pointer,
    grad_x: Pointer, grad_cond: Pointer,
    rows: Length, n: Length, K: Length, draws: Length, width: Length,
    conds: Length, cond_repeat: Length, tables: Length, subsets_repeat: Length,
    d: constexpr, C: constexpr, FAN_IN: constexpr,
    OBJECTS: constexpr, DRAWS: constexpr, COLUMNS: constexpr, PRECISION: constexpr,
) -> None:  # fmt: skip
    """Sums one row's gradients over all draws. For objects, that is a product with the draws'
    membership matrix, which needs no atomics."""
    row, column = (program() // tl.cdiv(d, COLUMNS), span(program() % tl.cdiv(d, COLUMNS) * COLUMNS, COLUMNS))
    b, multiplicative = row // K, (1 + C) * d < FAN_IN
    cond += b // cond_repeat % conds * (C * d) + column
    subsets += b // subsets_repeat % tables * draws * width
    for first_object in range(0, n, OBJECTS):
        item, total = span(first_object, OBJECTS), tl.zeros([OBJECTS, COLUMNS], tl.float32)
        for first in range(0, draws, DRAWS):
            draw = span(first, DRAWS)
            size = read(sizes + draw * rows + row, draw < draws)
            at, live = ((draw * rows + row)[:, None] * FAN_IN + column, (size > 0)[:, None] & (column < d))
            grad = read(grad_joined + at, live)
            if multiplicative:
                for c in range(C):
                    grad += read(grad_joined + at + (1 + c) * d, live) * read(cond + c * d, column < d)
            times = tl.zeros([OBJECTS, DRAWS], tl.float32)
            for place in range(width):
                member = tl.load(subsets + draw * width + place, draw < draws, other=-1)
                times += (member == item[:, None]).to(tl.float32)
            grad = tl.where(live, grad / size[:, None], 0.0).to(grad_x.dtype.element_ty)
            total = tl.dot(times.to(grad.dtype), grad, total, input_precision=PRECISION)
        out = grad_x + ((b * n + item) * K + row % K)[:, None] * d + column
        tl.store(out, total, (item < n)[:, None] & (column < d))

    for c in range(C):
        to_cond = tl.zeros([DRAWS, COLUMNS], tl.float32)
        for first in range(0, draws, DRAWS):
            draw = span(first, DRAWS)
            at, live = (
                (draw * rows + row)[:, None] * FAN_IN + column,
                (draw < draws)[:, None] & (column < d),
            )
            to_cond += read(grad_joined + at + FAN_IN - (C - c) * d, live)
            if multiplicative:
                to_cond += read(grad_joined + at + (1 + c) * d, live) * read(joined + at, live)
        tl.store(grad_cond + (row * C + c) * d + column, tl.sum(to_cond, 0), column < d)


def allocate(a: Inputs) -> list[Tensor]:
    """The output, the products' left operand, their results, and each draw's size."""
    (B, _, K, _), (S, e, fan_in), new = a.x.shape, a.weight.shape, a.x.new_empty
    rows, heads = a.subsets.shape[2] * B * K, 1 if a.gate_weight is None else 2
    sizes = new(S, rows, dtype=torch.float32)
    return [new(B, S, K, e), new(S, rows, fan_in), new(S, rows, heads, e), sizes]


def _layout(a: Inputs) -> dict[str, object]:
    """How rows find their condition and their subsets."""
    B, n, K, d = a.x.shape
    return {
        **{"cond": a.cond, "conds": len(a.cond), "cond_repeat": a.cond_repeat},
        **{"subsets": a.subsets, "tables": len(a.subsets), "subsets_repeat": a.subsets_repeat},
        **{"rows": B * K, "n": n, "K": K, "width": a.subsets.shape[3]},
        **{"d": d, "C": a.cond.shape[1], "FAN_IN": a.weight.shape[2]},
    }


def forward(a: Inputs, out: Tensor, joined: Tensor, linear: Tensor, sizes: Tensor) -> None:
    (B, S, K, e), run = out.shape, relation_forward.on(a.x)
    run(
        S * run.blocks(B * K, "ROWS"), **_layout(a),
        x=a.x, weight=a.weight, bias=a.bias, gate_weight=a.gate_weight, gate_bias=a.gate_bias,
        out=out, joined=joined, linear=linear, sizes=sizes,
        S=S, t=a.subsets.shape[2], e=e, HEADS=linear.shape[2],
    )  # fmt: skip


def backward(a: Inputs, saved: list[Tensor], grads: list[Tensor], needed: Container[str]) -> Gradients:
    (joined, linear, sizes), (B, _, K, d) = saved, a.x.shape
    (S, _, heads, e), t, C = linear.shape, a.subsets.shape[2], a.cond.shape[1]
    run = relation_backward.on(a.x)
    tiles = t * run.blocks(B * K, "ROWS")
    grad_linear, grad_joined = torch.empty_like(linear), torch.empty_like(joined)
    grad_bias = sizes.new_empty(S, tiles, heads, e)
    run(
        S * tiles, weight=a.weight, gate_weight=a.gate_weight, linear=linear, sizes=sizes,
        grad_out=grads[0], grad_linear=grad_linear, grad_joined=grad_joined, grad_bias=grad_bias,
        rows=B * K, K=K, S=S, t=t, e=e, FAN_IN=joined.shape[2], HEADS=heads,
    )  # fmt: skip

    found: Gradients = {"x": torch.empty_like(a.x)}
    grad_cond, run = sizes.new_empty(B * K, C, d), relation_spread.on(a.x)
    run(
        B * K * run.blocks(d, "COLUMNS"), **_layout(a), joined=joined, sizes=sizes,
        grad_joined=grad_joined, grad_x=found["x"], grad_cond=grad_cond, draws=S * t,
    )  # fmt: skip
    laps = B // max(1, len(a.cond) * a.cond_repeat)
    found["cond"] = grad_cond.view(laps, len(a.cond), a.cond_repeat * K, C, d).sum((0, 2))
    for head, prefix in enumerate(("", "gate_")[:heads]):
        found[f"{prefix}bias"] = grad_bias[:, :, head].sum(1)
        if f"{prefix}weight" in needed:
            found[f"{prefix}weight"] = torch.empty_like(a.weight)
            torch.bmm(grad_linear[:, :, head].mT, joined, out=found[f"{prefix}weight"])
    return found
