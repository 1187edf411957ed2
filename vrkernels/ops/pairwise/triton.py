"""Pairwise scores `w · act(a + b + edge_weight edges)`, without the `[B, N, S, h]` tensor.

A *step* is one (sample, t), where t is a path's step or an attention head. Forward gives a masked pair
the score -inf. Backward is given a zero gradient for it, and so needs no masks of its own.

`i` numbers the sources `a`, and `j` the targets `b`.
With `g` a score's gradient, and `z = a + b + ...` recomputed:

    d a[i] = w Σ_j g act'(z)        d w           = Σ g act(z)
    d b[j] = w Σ_i g act'(z)        d edge_weight = w Σ g act'(z) edges
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..gpu.functions import INFINITY, grid, kept, multiply, only_if, program, read, span, tanh
from ..gpu.launch import Block, Kernel, Length, LongLength, Pointer, constexpr
from ..registry import Gradients
from . import Pairs

_LEAST_FEATURES = 16  # the shortest side of a product
_MOST_FEATURES = 64  # of the edges, in one program
_MOST_GROUPS = 8
_ENOUGH_PROGRAMS = 2048  # a few for each warp scheduler of a large GPU


@triton.jit
def _activate(x: Block, slope: Block, ACTIVATION: constexpr, APPROXIMATE: constexpr) -> tuple[Block, Block]:
    """The activation and its derivative."""
    if ACTIVATION == "tanh":
        activated = tanh(x, APPROXIMATE)
        derivative = 1 - activated * activated
    elif ACTIVATION == "relu":
        activated = tl.where(x < 0, 0.0, x)
        derivative = tl.where(x > 0, 1.0, 0.0)
    else:
        derivative = tl.where(x > 0, 1.0, slope)
        activated = x * derivative
    return activated, derivative


@triton.jit
def _add_edges(
    hidden: Block, edges: Pointer, edge_weight: Pointer, pair: Block, live: Block, t: Block, column: Block,
    h: constexpr, E: constexpr, FEATURES: constexpr, PRECISION: constexpr,
) -> Block:  # fmt: skip
    """`hidden` plus each pair's projected edge features, if there are any."""
    if edges is not None:
        units = edge_weight + (t * h + column) * E
        hidden = multiply(hidden, edges + pair * E, live, units, column < h, E, FEATURES, PRECISION)
        hidden = tl.where(column < h, hidden, 0.0)  # an infinite feature times the padding's zero is NaN
    return hidden


@triton.jit
def _tile_of_pairs(
    row_block: Block, key_block: Block, ROWS: constexpr, KEYS: constexpr
) -> tuple[Block, Block]:
    """The sources and targets of a 2-D tile, laid flat."""
    pair = tl.arange(0, ROWS * KEYS)
    return row_block * ROWS + pair // KEYS, key_block * KEYS + pair % KEYS


@triton.jit
def _sum_of_ends(
    source: Pointer,
    target: Pointer,
    source_row: Block,
    target_row: Block,
    live: Block,
    column: Block,
    h: constexpr,
) -> Block:
    """`a + b`, for each pair of a tile."""
    inside = live[:, None] & (column < h)
    total = read(source + source_row[:, None] * h + column, inside)
    return total + read(target + target_row[:, None] * h + column, inside)


@Kernel
def pair_scores(
    source: Pointer, target: Pointer, weight: Pointer, edges: Pointer, edge_weight: Pointer,
    source_mask: Pointer, target_mask: Pointer, edge_mask: Pointer, scores: Pointer,
    T: Length, N: Length, S: Length, slope: tl.float32,
    h: constexpr, E: constexpr, FEATURES: constexpr, ACTIVATION: constexpr, APPROXIMATE: constexpr,
    ROWS: constexpr, KEYS: constexpr, COLUMNS: constexpr, PRECISION: constexpr,
) -> None:  # fmt: skip
    """A program scores one tile of sources and targets, unless all of it is masked.

    Grid: (B T, N / ROWS, S / KEYS).
    source: [B, T, N, h]. target: [B, T, S, h]. weight: [T, h]. edges: [B, N, S, E]. edge_weight: [T, h, E].
    source_mask: [B, N]. target_mask: [B, S]. edge_mask: [B, N, S]. scores: [B, T, N, S].
    """
    step, row_block, key_block = grid(tl.cdiv(N, ROWS), tl.cdiv(S, KEYS))
    sample = step // T
    t = step - sample * T
    i, j = _tile_of_pairs(row_block, key_block, ROWS, KEYS)
    pair = (sample * N + i) * S + j
    allowed = kept(source_mask, sample, i, N) & kept(target_mask, sample, j, S)
    if edge_mask is not None:
        allowed = allowed & (tl.load(edge_mask + pair, allowed, other=0) != 0)
    total = tl.zeros([ROWS * KEYS, COLUMNS], tl.float32)
    if tl.max(allowed.to(tl.int32), 0) > 0:
        for first in range(0, h, COLUMNS):
            column = span(first, COLUMNS)
            hidden = _sum_of_ends(source, target, step * N + i, step * S + j, allowed, column, h)
            hidden = _add_edges(
                hidden, edges, edge_weight, pair, allowed, t, column, h, E, FEATURES, PRECISION
            )
            activated, _ = _activate(hidden, slope, ACTIVATION, APPROXIMATE)
            total += activated * read(weight + t * h + column, column < h)
    tl.store(
        scores + (step * N + i) * S + j, tl.where(allowed, tl.sum(total, 1), -INFINITY), (i < N) & (j < S)
    )


@Kernel
def pair_scores_backward(
    source: Pointer, target: Pointer, weight: Pointer, edges: Pointer, edge_weight: Pointer,
    grad_scores: Pointer, grad_source: Pointer, target_parts: Pointer, weight_parts: Pointer,
    edge_weight_parts: Pointer, B: Length, T: Length, N: Length, S: Length, groups: Length, slope: tl.float32,
    h: constexpr, E: constexpr, FEATURES: constexpr, ACTIVATION: constexpr, APPROXIMATE: constexpr,
    FEATURE_BLOCKS: constexpr, MASKED: constexpr, ROWS: constexpr, COLUMNS: constexpr, PRECISION: constexpr,
) -> None:  # fmt: skip
    """A program holds some columns of a few sources in registers while all targets go by.

    Each activation is computed once and serves both sides. A group of programs takes every
    `groups`-th tile of sources, and keeps its own sums for the targets, so there are no atomics.

    Grid: (B T, groups, FEATURE_BLOCKS h / COLUMNS). Later blocks of edge features add only `edge_weight`'s.
    The first five pointers are `pair_scores`'s. grad_scores: [B, T, N, S]. grad_source: [B, T, N, h].
    target_parts: [groups, B, T, S, h]. weight_parts: [groups, B, T, h].
    edge_weight_parts: [groups, B, T, h, E].
    """
    step, group, block = grid(groups, FEATURE_BLOCKS * tl.cdiv(h, COLUMNS))
    sample = step // T
    t = step - sample * T
    part = group * B * T + step
    column = span(block // FEATURE_BLOCKS * COLUMNS, COLUMNS)
    feature = span(block % FEATURE_BLOCKS * FEATURES, FEATURES)
    writes = column < h if FEATURE_BLOCKS == 1 else only_if(column < h, block % FEATURE_BLOCKS == 0)
    unit_weight = read(weight + t * h + column, column < h)
    to_weight = tl.zeros([ROWS, COLUMNS], tl.float32)
    to_edge_weight = tl.zeros([FEATURES, COLUMNS], tl.float32)
    for first in range(group * ROWS, N, groups * ROWS):
        i = span(first, ROWS)
        offset = (step * N + i)[:, None] * h + column
        if edges is None:
            # With at most four columns a thread, a warp lies along them, and sums rows without shuffles.
            offset = tl.max_contiguous(offset, [1, 4])
        held = read(source + offset, (i < N)[:, None] & (column < h))
        to_source = tl.zeros([ROWS, COLUMNS], tl.float32)
        own_grads = grad_scores + (step * N + i) * S
        passing = target + step * S * h + column
        running = target_parts + part * S * h + column
        for j in range(S):
            grad = read(own_grads + j, i < N)[:, None]
            hidden = held + read(passing, column < h)
            to_target = read(running, only_if(writes, first > group * ROWS))
            live = grad != 0
            if tl.max(live.to(tl.int32)) > 0 if MASKED else True:
                if edges is not None:
                    pair = (sample * N + i) * S + j
                    listed = tl.reshape(live, [ROWS])
                    hidden = _add_edges(
                        hidden, edges, edge_weight, pair, listed, t, column, h, E, FEATURES, PRECISION
                    )
                if MASKED:  # padding may hold NaN
                    hidden = tl.where(live, hidden, 0.0)
                activated, derivative = _activate(hidden, slope, ACTIVATION, APPROXIMATE)
                sloped = grad * derivative
                to_source += sloped
                to_target += tl.sum(sloped, 0) * unit_weight
                to_weight += grad * activated
                if edges is not None:
                    features = tl.load(
                        edges + pair * E + feature[:, None], (feature < E)[:, None] & listed, other=0.0
                    )
                    sloped = sloped.to(features.dtype)
                    to_edge_weight = tl.dot(features, sloped, to_edge_weight, input_precision=PRECISION)
            tl.debug_barrier()  # threads may hold copies of one running sum
            tl.store(running, to_target, writes)
            passing += h
            running += h
        tl.store(grad_source + offset, to_source * unit_weight, (i < N)[:, None] & writes)
        tl.debug_barrier()  # the next tile reads the targets' running sums
    tl.store(weight_parts + part * h + column, tl.sum(to_weight, 0), writes)
    if edges is not None:
        inside = (feature < E)[:, None] & (column < h)
        own_part = edge_weight_parts + (part * h + column) * E + feature[:, None]
        tl.store(own_part, to_edge_weight * unit_weight, inside)


@Kernel
def pair_edges_backward(
    source: Pointer, target: Pointer, weight: Pointer, edges: Pointer, edge_weight: Pointer,
    grad_scores: Pointer, grad_edges: Pointer, T: Length, N: Length, S: Length, slope: tl.float32,
    h: constexpr, E: constexpr, FEATURES: constexpr, ACTIVATION: constexpr, APPROXIMATE: constexpr,
    ROWS: constexpr, KEYS: constexpr, COLUMNS: constexpr, PRECISION: constexpr,
) -> None:  # fmt: skip
    """A program sums the gradient of one tile of pairs' features over all steps and columns.

    Grid: (B, N / ROWS, S / KEYS times E / FEATURES).
    The first six pointers are `pair_scores_backward`'s. grad_edges: [B, N, S, E].
    """
    # From 64 pairs on, Hopper feeds a warp-group product from registers, which Triton has miscompiled.
    tl.static_assert(ROWS * KEYS <= 32)
    feature_blocks = tl.cdiv(E, FEATURES)
    sample, row_block, block = grid(tl.cdiv(N, ROWS), tl.cdiv(S, KEYS) * feature_blocks)
    i, j = _tile_of_pairs(row_block, block // feature_blocks, ROWS, KEYS)
    feature = span(block % feature_blocks * FEATURES, FEATURES)
    pair = (sample * N + i) * S + j
    exists = (i < N) & (j < S)
    total = tl.zeros([ROWS * KEYS, FEATURES], tl.float32)
    for t in range(T):
        step = sample * T + t
        grad = read(grad_scores + (step * N + i) * S + j, exists)
        live = grad != 0
        for first in range(0, h, COLUMNS):
            column = span(first, COLUMNS)
            hidden = _sum_of_ends(source, target, step * N + i, step * S + j, live, column, h)
            hidden = _add_edges(hidden, edges, edge_weight, pair, live, t, column, h, E, FEATURES, PRECISION)
            _, derivative = _activate(hidden, slope, ACTIVATION, APPROXIMATE)
            sloped = grad[:, None] * derivative * read(weight + t * h + column, column < h)
            units = edge_weight + (t * h + column)[:, None] * E + feature
            projection = tl.load(units, (column < h)[:, None] & (feature < E), other=0.0)
            total = tl.dot(sloped.to(projection.dtype), projection, total, input_precision=PRECISION)
    tl.store(grad_edges + pair[:, None] * E + feature, total, exists[:, None] & (feature < E))


@triton.jit
def _add_parts(
    parts: Pointer,
    out: Pointer,
    block: Block,
    count: Block,
    width: Block,
    ROWS: constexpr,
    COLUMNS: constexpr,
) -> Block:
    """Sums that block of columns of `parts [count, width]`. Returns its number among the later blocks."""
    if parts is not None:
        if (block >= 0) & (block * COLUMNS < width):
            column = span(block * COLUMNS, COLUMNS)
            total = tl.zeros([ROWS, COLUMNS], tl.float32)
            for first in range(0, count, ROWS):
                row = span(first, ROWS)
                total += read(
                    parts + row[:, None] * width + column, (row < count)[:, None] & (column < width)
                )
            tl.store(out + column, tl.sum(total, 0), column < width)
        block -= tl.cdiv(width, COLUMNS)
    return block


@Kernel
def pair_totals(
    target_parts: Pointer, weight_parts: Pointer, edge_weight_parts: Pointer, other_parts: Pointer,
    grad_target: Pointer, grad_weight: Pointer, grad_edge_weight: Pointer, grad_other: Pointer,
    groups: Length, B: Length, other_count: Length,
    target_width: LongLength, weight_width: LongLength, other_width: LongLength,
    E: constexpr, WIDE: constexpr, ROWS: constexpr, COLUMNS: constexpr,
) -> None:  # fmt: skip
    """A program adds up a block of columns of one gradient's parts, and rounds it to that gradient's dtype.

    Grid: the blocks of the four gradients in turn. The targets' parts are few and long, and the others many.
    The first three pointers are `pair_scores_backward`'s. other_parts: [other_count, other_width].
    """
    block = _add_parts(target_parts, grad_target, program(), groups, target_width, 1, WIDE)
    block = _add_parts(weight_parts, grad_weight, block, groups * B, weight_width, ROWS, COLUMNS)
    block = _add_parts(
        edge_weight_parts, grad_edge_weight, block, groups * B, weight_width * E, ROWS, COLUMNS
    )
    _add_parts(other_parts, grad_other, block, other_count, other_width, ROWS, COLUMNS)


def _activation(pairs: Pairs) -> str:
    if pairs.negative_slope:
        return "leaky_relu"
    return "relu" if pairs.relu else "tanh"


def _shared(pairs: Pairs) -> dict[str, Any]:
    """The arguments of every scoring kernel. A single step may come without its axis."""
    shape = pairs.source.shape
    E = 0 if pairs.edges is None else pairs.edges.shape[3]
    return {
        "source": pairs.source,
        "target": pairs.target,
        "weight": pairs.weight,
        "edges": pairs.edges,
        "edge_weight": pairs.edge_weight,
        "T": shape[1] if len(shape) == 4 else 1,
        "N": shape[-2],
        "S": pairs.target.shape[-2],
        "h": shape[-1],
        "E": E,
        "FEATURES": min(max(1 << (E - 1).bit_length(), _LEAST_FEATURES), _MOST_FEATURES),
        "slope": pairs.negative_slope,
        "ACTIVATION": _activation(pairs),
        "APPROXIMATE": pairs.source.dtype != torch.float32,
    }


def score(pairs: Pairs, scores: Tensor) -> None:
    shared = _shared(pairs)
    run = pair_scores.on(pairs.source, "" if pairs.edges is None else "edges")
    tiles = run.blocks(shared["N"], "ROWS") * run.blocks(shared["S"], "KEYS")
    run(
        pairs.source.shape[0] * shared["T"] * tiles, **shared,
        source_mask=pairs.source_mask, target_mask=pairs.target_mask, edge_mask=pairs.edge_mask,
        scores=scores,
    )  # fmt: skip


def score_backward(
    pairs: Pairs,
    grad_scores: Tensor,
    other_parts: Tensor | None,
    other: Tensor | None,
    with_edges: bool = False,
) -> Gradients:
    """The gradients of the scores' inputs.

    To save the caller a launch, it also sums the rows of `other_parts`: the partial gradients of the
    caller's own tensor `other`, a gate or a bias. That gradient comes back under "other".
    """
    shared = _shared(pairs)
    B = pairs.source.shape[0]
    T = shared["T"]
    N = shared["N"]
    S = shared["S"]
    h = shared["h"]
    E = shared["E"]
    run = pair_scores_backward.on(pairs.source, "" if pairs.edges is None else "edges")
    feature_blocks = -(-E // shared["FEATURES"])
    programs_per_group = B * T * max(1, feature_blocks) * run.blocks(h, "COLUMNS")
    groups = min(run.blocks(N, "ROWS"), _MOST_GROUPS, -(-_ENOUGH_PROGRAMS // max(1, programs_per_group)))

    like = {
        "source": pairs.source,
        "target": pairs.target,
        "weight": pairs.weight,
        "edge_weight": pairs.edge_weight,
        "other": other,
    }
    found: Gradients = {
        name: None if value is None else torch.empty_like(value) for name, value in like.items()
    }
    new = grad_scores.new_empty
    parts = {
        "target_parts": new(groups, B * T * S * h),
        "weight_parts": new(groups * B, T * h),
        "edge_weight_parts": None if pairs.edges is None else new(groups * B, T * h * E),
    }
    masked = pairs.source_mask is not None or pairs.target_mask is not None or pairs.edge_mask is not None
    run(
        groups * programs_per_group, **shared, **parts, grad_scores=grad_scores, grad_source=found["source"],
        B=B, groups=groups, FEATURE_BLOCKS=max(1, feature_blocks), MASKED=masked,
    )  # fmt: skip

    run = pair_totals.on(pairs.source)
    other_count, other_width = (0, 0) if other_parts is None else other_parts.shape
    narrow = sum(run.blocks(width, "COLUMNS") for width in (T * h, T * h * E, other_width))
    run(
        run.blocks(B * T * S * h, "WIDE") + narrow, **parts, other_parts=other_parts,
        grad_target=found["target"], grad_weight=found["weight"], grad_edge_weight=found["edge_weight"],
        grad_other=found["other"], groups=groups, B=B, other_count=other_count,
        target_width=B * T * S * h, weight_width=T * h, other_width=other_width, E=E,
    )  # fmt: skip

    if with_edges and pairs.edges is not None:
        found["edges"] = torch.empty_like(pairs.edges)
        run = pair_edges_backward.on(pairs.source)
        tiles = run.blocks(N, "ROWS") * run.blocks(S, "KEYS")
        run(B * tiles * feature_blocks, **shared, grad_scores=grad_scores, grad_edges=found["edges"])
    return found
