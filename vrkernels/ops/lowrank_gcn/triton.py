"""A layer is two cuBLAS products, and a fused kernel before each. With `U` the factor:

    summary   = Uᵀ X                             gcn_summarize, which also ends the layer before
    mixed     = summary w1ᵀ                      cuBLAS
    hidden    = dropout(ELU(U mixed + b1))       gcn_expand
    projected = hidden w2ᵀ                       cuBLAS
    X'        = ELU(X + projected)               the next gcn_summarize

Backward keeps each `X` and rebuilds `hidden`. With `G` the gradient of `X + projected`:

    d hidden  = G w2                             cuBLAS
    L         = d hidden * dropout * ELU'        gcn_expand_backward, which also gives
    d mixed   = Uᵀ L, and Σ L for b1, and L mixedᵀ for U
    d summary = d mixed w1                       cuBLAS
    d X       = G + U d summary                  gcn_summarize_backward, which also gives X d summaryᵀ for U

The gradients of `w1` and `w2` are then one product each, over all layers. Every tensor of nodes holds
zeros at padding, so that the products need no mask.
"""

from collections.abc import Container
from functools import partial
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..gpu.functions import dropout_factors, elu, elu_slope, grid, kept, only_if, read, span
from ..gpu.launch import Block, Kernel, Launch, Length, Pointer, constexpr
from ..registry import Gradients
from . import Inputs

_MOST_RANKS = 4  # of `Uᵀ X` in one program
_NODES_PER_CHUNK = 256
_ENOUGH_PROGRAMS = 1024


@triton.jit
def _tile_of_nodes(
    mask: Pointer, sample: Block, node: Block, column: Block, N: Block, d: constexpr
) -> tuple[Block, Block, Block, Block]:
    """The nodes' numbers across the batch and which are real, and the same for a tile of `[B, N, d]`."""
    row = sample * N + node
    real = kept(mask, sample, node, N)
    return row, real, row[:, None] * d + column, real[:, None] & (column < d)


@triton.jit
def _times_factor(
    factor: Pointer, right: Pointer, sample: Block, row: Block, real: Block, column: Block,
    r: constexpr, d: constexpr,
) -> Block:  # fmt: skip
    """A tile of `U right`, for `right [B, r, d]`."""
    total = tl.zeros([row.shape[0], column.shape[0]], tl.float32)
    for rank in range(r):
        vector = read(right + (sample * r + rank) * d + column, column < d)
        total += read(factor + row * r + rank, real)[:, None] * vector
    return total


@triton.jit
def _summary_of(tile: Block, factor: Pointer, row: Block, real: Block, rank: Block, r: constexpr) -> Block:
    """These ranks of `Uᵀ tile`."""
    shares = read(factor + row[:, None] * r + rank, real[:, None] & (rank < r))
    return tl.sum(shares[:, :, None] * tile[:, None, :], 0)


@triton.jit
def _store_factor_gradient(
    parts: Pointer, tile: Block, right: Pointer, sample: Block, row: Block, real: Block, writes: Block,
    column: Block, r: constexpr, d: constexpr,
) -> None:  # fmt: skip
    """Writes `tile rightᵀ`, these columns' part of the factor's gradient."""
    for rank in range(r):
        vector = read(right + (sample * r + rank) * d + column, column < d)
        tl.store(parts + row * r + rank, tl.where(real, tl.sum(tile * vector, 1), 0.0), writes)


@Kernel
def gcn_summarize(
    before: Pointer, projected: Pointer, factor: Pointer, mask: Pointer,
    after: Pointer, summary: Pointer, out: Pointer,
    B: Length, N: Length, chunks: Length, is_last: Length,
    r: constexpr, d: constexpr, RANKS: constexpr, RANK_BLOCKS: constexpr, ROWS: constexpr, COLUMNS: constexpr,
) -> None:  # fmt: skip
    """A program ends a layer for some columns of one sample, and sums them into the next summary.

    Grid: (chunks B, RANK_BLOCKS, d / COLUMNS). A chunk is every `chunks`-th tile of nodes.
    before, projected, after, out: [B, N, d]. Without `projected`, it only zeroes the padding.
    factor: [B, N, r]. mask: [B, N]. summary: [chunks, B, r, d]. Only the last layer writes `out`.
    """
    chunk, rank_block, column_block = grid(RANK_BLOCKS, tl.cdiv(d, COLUMNS))
    sample = chunk % B
    column = span(column_block * COLUMNS, COLUMNS)
    rank = span(rank_block * RANKS, RANKS)
    total = tl.zeros([RANKS, COLUMNS], tl.float32)
    for first in range(chunk // B * ROWS, N, chunks * ROWS):
        node = span(first, ROWS)
        row, real, offset, live = _tile_of_nodes(mask, sample, node, column, N, d)
        tile = read(before + offset, live)
        if projected is not None:
            tile = elu(tile + read(projected + offset, live))
        writes = only_if((node < N)[:, None] & (column < d), rank_block == 0)
        tl.store(after + offset, tile, writes)
        tl.store(out + offset, tile, only_if(writes, is_last != 0))
        total += _summary_of(tile, factor, row, real, rank, r)
    inside = (rank < r)[:, None] & (column < d)
    tl.store(summary + (chunk * r + rank)[:, None] * d + column, total, inside)


@Kernel
def gcn_expand(
    factor: Pointer, mixed: Pointer, b1: Pointer, mask: Pointer, seed: Pointer, hidden: Pointer,
    N: Length, layer: Length, threshold: Length, scale: tl.float32,
    r: constexpr, d: constexpr, ROWS: constexpr, COLUMNS: constexpr,
) -> None:  # fmt: skip
    """A program builds one tile of the second product's operand.

    Grid: (B, N / ROWS, d / COLUMNS).
    factor: [B, N, r]. mixed: [B, r, d]. b1: [d]. mask: [B, N]. seed: [1]. hidden: [B, N, d].
    """
    sample, node_block, column_block = grid(tl.cdiv(N, ROWS), tl.cdiv(d, COLUMNS))
    node = span(node_block * ROWS, ROWS)
    column = span(column_block * COLUMNS, COLUMNS)
    row, real, offset, live = _tile_of_nodes(mask, sample, node, column, N, d)
    tile = elu(_times_factor(factor, mixed, sample, row, real, column, r, d) + read(b1 + column, column < d))
    if seed is not None:
        tile *= dropout_factors(seed, layer, row, column_block * COLUMNS, threshold, scale, COLUMNS)
    inside = (node < N)[:, None] & (column < d)
    tl.store(hidden + offset, tl.where(live, tile, 0.0), inside)


@Kernel
def gcn_expand_backward(
    factor: Pointer, mixed: Pointer, b1: Pointer, mask: Pointer, seed: Pointer, grad_hidden: Pointer,
    hidden: Pointer, grad_mixed: Pointer, b1_parts: Pointer, factor_parts: Pointer,
    B: Length, N: Length, chunks: Length, layer: Length, first_part: Length,
    threshold: Length, scale: tl.float32,
    r: constexpr, d: constexpr, RANKS: constexpr, RANK_BLOCKS: constexpr, ROWS: constexpr, COLUMNS: constexpr,
) -> None:  # fmt: skip
    """A program rebuilds `hidden` for some columns of one sample, and takes its gradient back to `mixed`.

    Grid: that of `gcn_summarize`.
    The first five pointers are `gcn_expand`'s. grad_hidden, hidden: [B, N, d]. grad_mixed: [chunks, B, r, d].
    b1_parts: [layers, chunks, B, d]. factor_parts: [parts, B, N, r], a part for each block of columns.
    """
    chunk, rank_block, column_block = grid(RANK_BLOCKS, tl.cdiv(d, COLUMNS))
    sample = chunk % B
    column = span(column_block * COLUMNS, COLUMNS)
    rank = span(rank_block * RANKS, RANKS)
    own_part = factor_parts + (first_part + column_block) * B * N * r
    bias = read(b1 + column, column < d)
    to_mixed = tl.zeros([RANKS, COLUMNS], tl.float32)
    to_bias = tl.zeros([ROWS, COLUMNS], tl.float32)
    for first in range(chunk // B * ROWS, N, chunks * ROWS):
        node = span(first, ROWS)
        row, real, offset, live = _tile_of_nodes(mask, sample, node, column, N, d)
        linear = _times_factor(factor, mixed, sample, row, real, column, r, d) + bias
        tile = elu(linear)
        grad = read(grad_hidden + offset, live) * elu_slope(linear)
        if seed is not None:
            factors = dropout_factors(seed, layer, row, column_block * COLUMNS, threshold, scale, COLUMNS)
            tile *= factors
            grad *= factors
        grad = tl.where(live, grad, 0.0)
        writes = only_if(node < N, rank_block == 0)
        tl.store(hidden + offset, tl.where(live, tile, 0.0), writes[:, None] & (column < d))
        _store_factor_gradient(own_part, grad, mixed, sample, row, real, writes, column, r, d)
        to_mixed += _summary_of(grad, factor, row, real, rank, r)
        to_bias += grad
    inside = (rank < r)[:, None] & (column < d)
    tl.store(grad_mixed + (chunk * r + rank)[:, None] * d + column, to_mixed, inside)
    own_bias = b1_parts + (tl.cast(layer, tl.int64) * chunks * B + chunk) * d
    tl.store(own_bias + column, tl.sum(to_bias, 0), only_if(column < d, rank_block == 0))


@Kernel
def gcn_summarize_backward(
    state: Pointer, factor: Pointer, mask: Pointer, grad_after: Pointer, grad_summary: Pointer,
    grad_before: Pointer, factor_parts: Pointer, B: Length, N: Length, layer: Length, first_part: Length,
    r: constexpr, d: constexpr, ROWS: constexpr, COLUMNS: constexpr,
) -> None:  # fmt: skip
    """A program completes one tile of the gradient of a layer's input, and takes it through the ELU before.

    Grid: (B, N / ROWS, d / COLUMNS).
    state (that input), grad_after, grad_before: [B, N, d]. factor: [B, N, r]. mask: [B, N].
    grad_summary: [B, r, d], absent for the operator's output. factor_parts: as in `gcn_expand_backward`.
    """
    sample, node_block, column_block = grid(tl.cdiv(N, ROWS), tl.cdiv(d, COLUMNS))
    node = span(node_block * ROWS, ROWS)
    column = span(column_block * COLUMNS, COLUMNS)
    row, real, offset, live = _tile_of_nodes(mask, sample, node, column, N, d)
    tile = read(state + offset, live)
    grad = read(grad_after + offset, live)
    if grad_summary is not None:
        grad += _times_factor(factor, grad_summary, sample, row, real, column, r, d)
        own_part = factor_parts + (first_part + column_block) * B * N * r
        _store_factor_gradient(own_part, tile, grad_summary, sample, row, real, node < N, column, r, d)
    if layer > 0:  # below zero, an ELU's slope is its output plus one
        grad = tl.where(tile > 0, grad, grad * (tile + 1))
    tl.store(grad_before + offset, tl.where(live, grad, 0.0), (node < N)[:, None] & (column < d))


def allocate(inputs: Inputs) -> list[Tensor]:
    """The output, each `X`, each `summary` and each `mixed`. Inference reuses the fewest slots."""
    B, N, d = inputs.x.shape
    r = inputs.factor.shape[2]
    slots = inputs.layers if inputs.for_backward else 1
    new = inputs.x.new_empty
    return [new(B, N, d), new(slots + 1, B * N, d), new(slots + 1, B * r, d), new(slots, B * r, d)]


def _shared(inputs: Inputs) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments of every kernel, and of those that drop."""
    _, N, r = inputs.factor.shape
    seed = None if inputs.dropout_scale == 1 else inputs.seed
    return (
        {"factor": inputs.factor, "mask": inputs.mask, "N": N, "r": r, "d": inputs.x.shape[2]},
        {"seed": seed, "threshold": inputs.dropout_threshold, "scale": inputs.dropout_scale},
    )


class _NodeSum:
    """Launches a kernel that sums over nodes.

    A few large graphs would leave the GPU idle, so their nodes are dealt into chunks, which PyTorch adds up.
    """

    def __init__(self, run: Launch, inputs: Inputs, result: str) -> None:
        B, N, r = inputs.factor.shape
        d = inputs.x.shape[2]
        ranks = min(1 << max(r - 1, 0).bit_length(), _MOST_RANKS)  # a tile's side is a power of two
        rank_blocks = max(1, -(-r // ranks))
        programs_per_chunk = B * rank_blocks * run.blocks(d, "COLUMNS")
        self.chunks = max(1, min(N // _NODES_PER_CHUNK, _ENOUGH_PROGRAMS // max(1, programs_per_chunk)))
        self.parts = inputs.x.new_empty(self.chunks, B * r, d) if self.chunks > 1 else None
        self.result = result
        self.launch = partial(
            run,
            self.chunks * programs_per_chunk,
            B=B,
            chunks=self.chunks,
            RANKS=ranks,
            RANK_BLOCKS=rank_blocks,
        )

    def __call__(self, **arguments: Any) -> None:
        if self.parts is None:
            self.launch(**arguments)
        else:
            self.launch(**arguments | {self.result: self.parts})
            torch.sum(self.parts, 0, out=arguments[self.result])


def _by_layer(stack: Tensor, count: int) -> tuple[Tensor, ...]:
    """A shorter stack repeats: tied weights, or inference's ring of slots."""
    return stack.unbind() * -(-count // len(stack))


def forward(inputs: Inputs, out: Tensor, *saved: Tensor) -> None:
    B, N, d = inputs.x.shape
    graph, dropout = _shared(inputs)
    states, summaries, mixed = (_by_layer(stack, inputs.layers + 1) for stack in saved)
    w1, b1, w2 = (_by_layer(stack, inputs.layers) for stack in (inputs.w1.mT, inputs.b1, inputs.w2.mT))
    hidden = inputs.x.new_empty(B * N, d)
    projected = torch.empty_like(hidden)
    summarize = _NodeSum(gcn_summarize.on(inputs.x), inputs, "summary")
    expand = gcn_expand.on(inputs.x)
    expanders = B * expand.blocks(N, "ROWS") * expand.blocks(d, "COLUMNS")

    summarize(
        **graph, before=inputs.x, projected=None, after=states[0], summary=summaries[0], out=out, is_last=0
    )
    for layer in range(inputs.layers):
        torch.mm(summaries[layer], w1[layer], out=mixed[layer])
        expand(expanders, **graph, **dropout, mixed=mixed[layer], b1=b1[layer], hidden=hidden, layer=layer)
        torch.mm(hidden, w2[layer], out=projected)
        summarize(
            **graph, before=states[layer], projected=projected,
            after=states[layer + 1], summary=summaries[layer + 1], out=out,
            is_last=int(layer + 1 == inputs.layers),
        )  # fmt: skip


def _weight_gradient(weight: Tensor, grads: Tensor, operands: Tensor) -> Tensor:
    """Tied layers join into one long product."""
    layers, rows, d = grads.shape
    shape = len(weight), layers // len(weight) * rows, d
    return torch.bmm(grads.view(shape).mT, operands.view(shape), out=torch.empty_like(weight))


def backward(inputs: Inputs, saved: list[Tensor], grads: list[Tensor], needed: Container[str]) -> Gradients:
    B, N, d = inputs.x.shape
    graph, dropout = _shared(inputs)
    states, summaries, mixed = saved
    w1, b1, w2 = (_by_layer(stack, inputs.layers) for stack in (inputs.w1, inputs.b1, inputs.w2))
    expand_launch = gcn_expand_backward.on(inputs.x)
    expand = _NodeSum(expand_launch, inputs, "grad_mixed")
    summarize = gcn_summarize_backward.on(inputs.x)
    expand_parts = expand_launch.blocks(d, "COLUMNS")
    layer_parts = expand_parts + summarize.blocks(d, "COLUMNS")
    summarizers = B * summarize.blocks(N, "ROWS") * summarize.blocks(d, "COLUMNS")

    new = inputs.x.new_empty
    grad_x = new(B, N, d)
    hidden = new(inputs.layers, B * N, d)
    grad_sums = torch.empty_like(hidden)  # each layer's `G`
    grad_mixed = torch.empty_like(mixed)
    grad_hidden = new(B * N, d)
    grad_summary = new(mixed.shape[1:])
    layers_per_bias = inputs.layers // len(inputs.b1)
    b1_parts = new(len(inputs.b1), layers_per_bias * expand.chunks * B, d, dtype=torch.float32)
    factor_parts = new(inputs.layers * layer_parts, *inputs.factor.shape, dtype=torch.float32)
    graph |= {"B": B, "factor_parts": factor_parts}
    state_of = states.unbind()
    grad_of = grad_x, *grad_sums.unbind()  # of each state, before the ELU that made it
    by_layer = list(zip(mixed.unbind(), hidden.unbind(), grad_mixed.unbind(), strict=True))

    summarize(
        summarizers, **graph, state=state_of[-1], grad_after=grads[0], grad_summary=None,
        grad_before=grad_of[-1], layer=inputs.layers, first_part=0,
    )  # fmt: skip
    for layer in reversed(range(inputs.layers)):
        own_mixed, own_hidden, own_grad_mixed = by_layer[layer]
        torch.mm(grad_of[layer + 1], w2[layer], out=grad_hidden)
        expand(
            **graph, **dropout, mixed=own_mixed, b1=b1[layer], grad_hidden=grad_hidden,
            hidden=own_hidden, grad_mixed=own_grad_mixed, b1_parts=b1_parts,
            layer=layer, first_part=layer * layer_parts,
        )  # fmt: skip
        torch.mm(own_grad_mixed, w1[layer], out=grad_summary)
        summarize(
            summarizers, **graph, state=state_of[layer], grad_after=grad_of[layer + 1],
            grad_summary=grad_summary, grad_before=grad_of[layer],
            layer=layer, first_part=layer * layer_parts + expand_parts,
        )  # fmt: skip

    found: Gradients = {"x": grad_x, "factor": factor_parts.sum(0), "b1": b1_parts.sum(1)}
    if "w1" in needed:
        found["w1"] = _weight_gradient(inputs.w1, grad_mixed, summaries[:-1])
    if "w2" in needed:
        found["w2"] = _weight_gradient(inputs.w2, grad_sums, hidden)
    return found
