"""One launch each way. A program takes one sample through all layers, since nodes meet only
through `Uᵀx`; its phases pass their results through the cache, with a barrier between them.
"""

from collections.abc import Container

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..gpu.functions import elu, elu_slope, kept, multiply, only_if, program, read, span
from ..gpu.launch import Block, Kernel, Length, Pointer, constexpr
from ..registry import Gradients
from . import Inputs

_RANKS = tl.constexpr(16)  # the smallest tile of a product


@triton.jit
def _dropout(
    seed: Pointer, layer: Block, node: Block, first_column: Block, threshold: Block, COLUMNS: constexpr
) -> Block:
    """Which elements survive, as in `reference.seeded_dropout`."""
    zero = tl.zeros([node.shape[0], COLUMNS // 8], tl.int64)
    a, b, c, d = tl.philox(
        tl.load(seed),
        (zero + span(first_column // 8, COLUMNS // 8)).to(tl.uint32),
        (zero + layer).to(tl.uint32),
        (zero + node[:, None]).to(tl.uint32),
        (zero + (node[:, None] >> 32)).to(tl.uint32),
    )
    words = tl.join(tl.join(a, c), tl.join(b, d))
    low, high = (words & 0xFFFF).to(tl.int32), (words >> 16).to(tl.int32)
    return tl.reshape(tl.join(low >= threshold, high >= threshold), [node.shape[0], COLUMNS])


@triton.jit
def _summarize(
    factor: Pointer, nodes: Pointer, weight: Pointer, summary: Pointer, mixed: Pointer, N: Block,
    r: constexpr, d: constexpr, TRANSPOSED: constexpr, COLUMNS: constexpr, DEPTH: constexpr,
    PRECISION: constexpr,
) -> None:  # fmt: skip
    """`summary = factorᵀ nodes`, then `mixed = summary weight`, or with `weightᵀ`."""
    for first_rank in range(0, r, _RANKS):
        rank = span(first_rank, _RANKS)
        for first in range(0, d, COLUMNS):
            column, total = span(first, COLUMNS), tl.zeros([_RANKS, COLUMNS], tl.float32)
            total = multiply(
                total, factor + rank, rank < r, r, nodes + column, column < d, d, N, DEPTH, PRECISION
            )
            tl.store(summary + rank[:, None] * d + column, total, (rank < r)[:, None] & (column < d))
        tl.debug_barrier()
        for first in range(0, d, COLUMNS):
            column, total = span(first, COLUMNS), tl.zeros([_RANKS, COLUMNS], tl.float32)
            total = multiply(
                total, summary + rank * d, rank < r, 1,
                weight + column * (d if TRANSPOSED else 1), column < d, 1 if TRANSPOSED else d,
                d, DEPTH, PRECISION,
            )  # fmt: skip
            tl.store(mixed + rank[:, None] * d + column, total, (rank < r)[:, None] & (column < d))
    tl.debug_barrier()


@triton.jit
def _expand(
    factor: Pointer, mixed: Pointer, node: Block, real: Block, column: Block,
    r: constexpr, d: constexpr, PRECISION: constexpr,
) -> Block:  # fmt: skip
    """A tile of `factor mixed`."""
    if r == 1:
        total = read(factor + node, real)[:, None] * read(mixed + column, column < d)
    else:
        total = tl.zeros([node.shape[0], column.shape[0]], tl.float32)
        total = multiply(
            total, factor + node * r, real, 1, mixed + column, column < d, d, r, _RANKS, PRECISION
        )
    return total


@triton.jit
def _copy_real(
    source: Pointer, target: Pointer, mask: Pointer, b: Block, N: Block,
    width: constexpr, ROWS: constexpr, COLUMNS: constexpr,
) -> None:  # fmt: skip
    """Padding becomes zeros here, once, and stays so."""
    for first_node in range(0, N, ROWS):
        node = span(first_node, ROWS)
        for first in range(0, width, COLUMNS):
            column = span(first, COLUMNS)
            at, inside = node[:, None] * width + column, (node < N)[:, None] & (column < width)
            tl.store(target + at, read(source + at, inside & kept(mask, b, node, N)[:, None]), inside)


@Kernel
def gcn_forward(
    x: Pointer, factor: Pointer, w1: Pointer, b1: Pointer, w2: Pointer, mask: Pointer,
    seed: Pointer, out: Pointer, states: Pointer, summaries: Pointer, real_factor: Pointer,
    hidden: Pointer, B: Length, N: Length, layers: Length, weights: Length, slots: Length,
    threshold: Length, scale: tl.float32, r: constexpr, d: constexpr,
    ROWS: constexpr, COLUMNS: constexpr, DEPTH: constexpr, PRECISION: constexpr,
) -> None:  # fmt: skip
    """`states` and `summaries` are rings of `slots + 1` and `slots` layers."""
    b = program()
    u, out, hidden = real_factor + b * N * r, out + b * N * d, hidden + b * N * d
    _copy_real(x + b * N * d, states + b * N * d, mask, b, N, d, ROWS, COLUMNS)
    _copy_real(factor + b * N * r, u, mask, b, N, r, ROWS, _RANKS)
    tl.debug_barrier()
    for index in range(layers):
        layer = tl.zeros_like(b) + index
        before = states + (layer % (slots + 1) * B + b) * N * d
        after = states + ((layer + 1) % (slots + 1) * B + b) * N * d
        summary = summaries + (layer % slots * B + b) * (r * d)
        mixed, own = summaries + ((slots + layer % slots) * B + b) * (r * d), layer % weights * d
        _summarize(u, before, w1 + own * d, summary, mixed, N, r, d, True, COLUMNS, DEPTH, PRECISION)
        for first_node in range(0, N, ROWS):
            node = span(first_node, ROWS)
            real = kept(mask, b, node, N)
            for first in range(0, d, COLUMNS):
                column = span(first, COLUMNS)
                h = _expand(u, mixed, node, real, column, r, d, PRECISION)
                h = elu(h + read(b1 + own + column, column < d))
                if seed is not None:
                    h *= tl.where(_dropout(seed, layer, b * N + node, first, threshold, COLUMNS), scale, 0.0)
                tl.store(hidden + node[:, None] * d + column, h, real[:, None] & (column < d))
            tl.debug_barrier()
            for first in range(0, d, COLUMNS):
                column, y = span(first, COLUMNS), tl.zeros([ROWS, COLUMNS], tl.float32)
                y = multiply(
                    y, hidden + node * d, real, 1, w2 + (own + column) * d, column < d, 1, d, DEPTH, PRECISION
                )
                at, inside = node[:, None] * d + column, (node < N)[:, None] & (column < d)
                y = tl.where(real[:, None], elu(y + read(before + at, inside)), 0.0)
                tl.store(after + at, y, inside)
                tl.store(out + at, y, only_if(inside, layer == layers - 1))
        tl.debug_barrier()


@triton.jit
def _through_elu(grad: Block, output: Block) -> Block:
    return tl.where(output > 0, grad, grad * (output + 1))


@Kernel
def gcn_backward(
    w1: Pointer, b1: Pointer, w2: Pointer, mask: Pointer, seed: Pointer,
    states: Pointer, summaries: Pointer, real_factor: Pointer, grad_out: Pointer,
    hidden: Pointer, grad_sums: Pointer, grad_mixed: Pointer, grad_summary: Pointer,
    grad_x: Pointer, grad_factor: Pointer, grad_b1: Pointer,
    B: Length, N: Length, layers: Length, weights: Length, threshold: Length, scale: tl.float32,
    r: constexpr, d: constexpr, ROWS: constexpr, COLUMNS: constexpr, DEPTH: constexpr, PRECISION: constexpr,
) -> None:  # fmt: skip
    """Leaves each layer's operands for the two products that give the weights' gradients."""
    b = program()
    u, grad_factor = real_factor + b * N * r, grad_factor + b * N * r
    grad_summary, grad_x = grad_summary + b * (r * d), grad_x + b * N * d
    grad_hidden, last = grad_x, tl.zeros_like(b) + layers - 1  # grad_x is free until the end
    for first_node in range(0, N, ROWS):
        node = span(first_node, ROWS)
        for first in range(0, d, COLUMNS):
            column = span(first, COLUMNS)
            at, inside = (b * N + node)[:, None] * d + column, (node < N)[:, None] & (column < d)
            grad = read(grad_out + at, inside & kept(mask, b, node, N)[:, None])
            grad = _through_elu(grad, read(states + (last + 1) * B * N * d + at, inside))
            tl.store(grad_sums + last * B * N * d + at, grad, inside)
    tl.debug_barrier()

    for index in range(layers):
        layer = last - index
        item, own = layer * B + b, layer % weights * d
        before, grad_sum = states + item * N * d, grad_sums + item * N * d
        mixed = summaries + ((last + 1) * B + item) * (r * d)
        for first in range(0, d, COLUMNS):
            column, to_bias = span(first, COLUMNS), tl.zeros([COLUMNS], tl.float32)
            for first_node in range(0, N, ROWS):
                node, grad = span(first_node, ROWS), tl.zeros([ROWS, COLUMNS], tl.float32)
                real = kept(mask, b, node, N)
                grad = multiply(
                    grad,
                    grad_sum + node * d,
                    real,
                    1,
                    w2 + own * d + column,
                    column < d,
                    d,
                    d,
                    DEPTH,
                    PRECISION,
                )
                linear = _expand(u, mixed, node, real, column, r, d, PRECISION) + read(
                    b1 + own + column, column < d
                )
                h, grad, live = elu(linear), grad * elu_slope(linear), real[:, None]
                if seed is not None:
                    live = live & _dropout(seed, layer, b * N + node, first, threshold, COLUMNS)
                    h, grad = h * scale, grad * scale
                grad = tl.where(live, grad, 0.0)
                at, inside = node[:, None] * d + column, (node < N)[:, None] & (column < d)
                tl.store(hidden + item * N * d + at, tl.where(live, h, 0.0), inside)
                tl.store(grad_hidden + at, grad, inside)
                to_bias += tl.sum(grad, 0)
            tl.store(grad_b1 + item * d + column, to_bias, column < d)
        tl.debug_barrier()
        _summarize(
            u, grad_hidden, w1 + own * d, grad_mixed + item * (r * d), grad_summary, N,
            r, d, False, COLUMNS, DEPTH, PRECISION,
        )  # fmt: skip

        for first_node in range(0, N, ROWS):
            node = span(first_node, ROWS)
            real = kept(mask, b, node, N)
            for first_rank in range(0, r, _RANKS):
                rank, to_factor = span(first_rank, _RANKS), tl.zeros([ROWS, _RANKS], tl.float32)
                to_factor = multiply(
                    to_factor,
                    grad_hidden + node * d,
                    real,
                    1,
                    mixed + rank * d,
                    rank < r,
                    1,
                    d,
                    DEPTH,
                    PRECISION,
                )
                to_factor = multiply(
                    to_factor,
                    before + node * d,
                    real,
                    1,
                    grad_summary + rank * d,
                    rank < r,
                    1,
                    d,
                    DEPTH,
                    PRECISION,
                )
                place, exists = (grad_factor + node[:, None] * r + rank, (node < N)[:, None] & (rank < r))
                to_factor = tl.where(real[:, None], to_factor + read(place, exists & (index > 0)), 0.0)
                tl.debug_barrier()  # threads may hold copies of one element
                tl.store(place, to_factor, exists)
            tl.debug_barrier()
            for first in range(0, d, COLUMNS):
                column = span(first, COLUMNS)
                at, inside = node[:, None] * d + column, (node < N)[:, None] & (column < d)
                grad = _expand(u, grad_summary, node, real, column, r, d, PRECISION)
                grad = tl.where(real[:, None], grad + read(grad_sum + at, inside), 0.0)
                if layer > 0:
                    earlier = grad_sums + (item - B) * N * d
                    tl.store(earlier + at, _through_elu(grad, read(before + at, inside)), inside)
                else:
                    tl.store(grad_x + at, grad, inside)
        tl.debug_barrier()


def allocate(a: Inputs) -> list[Tensor]:
    """The output, the nodes between layers, `Uᵀx` before and after `w1`, and the masked `U`."""
    (B, N, d), r, new = a.x.shape, a.factor.shape[2], a.x.new_empty
    slots = a.layers if a.for_backward else 1
    return [new(B, N, d), new(slots + 1, B, N, d), new(2, slots, B, r, d), new(B, N, r)]


def _arguments(a: Inputs, states: Tensor, summaries: Tensor, factor: Tensor) -> dict[str, object]:
    B, N, d = a.x.shape
    drops = a.dropout_scale != 1
    return {
        **{"w1": a.w1, "b1": a.b1, "w2": a.w2, "mask": a.mask, "seed": a.seed if drops else None},
        **{"states": states, "summaries": summaries, "real_factor": factor},
        **{"B": B, "N": N, "layers": a.layers, "weights": len(a.w1), "r": factor.shape[2], "d": d},
        **{"threshold": a.dropout_threshold, "scale": a.dropout_scale},
    }


def forward(a: Inputs, out: Tensor, *saved: Tensor) -> None:
    gcn_forward.on(a.x)(
        len(a.x), **_arguments(a, *saved), x=a.x, factor=a.factor, out=out,
        hidden=torch.empty_like(a.x), slots=len(saved[0]) - 1,
    )  # fmt: skip


def backward(a: Inputs, saved: list[Tensor], grads: list[Tensor], needed: Container[str]) -> Gradients:
    (B, N, d), r, new = a.x.shape, a.factor.shape[2], a.x.new_empty
    hidden, grad_sums = new(a.layers, B, N, d), new(a.layers, B, N, d)
    grad_mixed, grad_b1 = new(a.layers, B, r, d), new(a.layers, B, d, dtype=torch.float32)
    found: Gradients = {"x": new(B, N, d), "factor": new(B, N, r, dtype=torch.float32)}
    gcn_backward.on(a.x)(
        B, **_arguments(a, *saved), grad_out=grads[0], hidden=hidden, grad_sums=grad_sums,
        grad_mixed=grad_mixed, grad_summary=new(B, r, d), grad_x=found["x"],
        grad_factor=found["factor"], grad_b1=grad_b1,
    )  # fmt: skip
    weights = len(a.w1)
    uses = a.layers // weights * B
    for name, grad, operand in (("w1", grad_mixed, saved[1][0]), ("w2", grad_sums, hidden)):
        if name in needed:
            shape = weights, uses * grad.shape[2], d
            found[name] = torch.bmm(grad.view(shape).mT, operand.view(shape), out=new(weights, d, d))
    return {**found, "b1": grad_b1.view(weights, uses, d).sum(1)}
