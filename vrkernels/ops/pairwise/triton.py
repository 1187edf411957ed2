"""Pairwise scores without the `[B, N, S, h]` tensor.

Forward takes pairs as flat rows, so that no tile is wasted on short sides. Backward recomputes
the activations once for each side, which costs less than atomics and repeats exactly.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..gpu.functions import kept, multiply, only_if, program, read, span, tanh
from ..gpu.launch import Block, Kernel, Length, Pointer, constexpr
from ..registry import Gradients
from . import Pairs

_EDGE_BLOCK = 16
_EDGES = tl.constexpr(_EDGE_BLOCK)


@triton.jit
def _activate(x: Block, RELU: constexpr, APPROXIMATE: constexpr) -> tuple[Block, Block]:
    """The activation and its slope."""
    if RELU:
        y, slope = tl.where(x < 0, 0.0, x), tl.where(x > 0, 1.0, 0.0)
    else:
        y = tanh(x, APPROXIMATE)
        slope = 1 - y * y
    return y, slope


@triton.jit
def _add_edges(
    hidden: Block, edges: Pointer, edge_weight: Pointer, pair: Block, allowed: Block,
    t: Block, column: Block, h: constexpr, E: constexpr, PRECISION: constexpr,
) -> Block:  # fmt: skip
    if edges is not None:
        units = edge_weight + (t * h + column) * E
        hidden = multiply(hidden, edges + pair * E, allowed, 1, units, column < h, 1, E, _EDGES, PRECISION)
    return hidden


@triton.jit
def _flat_pairs(
    source_mask: Pointer, target_mask: Pointer, edge_mask: Pointer, b: Block, pair: Block,
    N: Block, S: Block,
) -> tuple[Block, Block, Block]:  # fmt: skip
    i, j = pair // S, pair % S
    real = kept(source_mask, b, i, N) & kept(target_mask, b, j, S)
    return i, j, real & kept(edge_mask, b, pair, tl.cast(N, tl.int64) * S)


@Kernel
def pair_scores(
    source: Pointer, target: Pointer, weight: Pointer, source_mask: Pointer, target_mask: Pointer,
    edges: Pointer, edge_weight: Pointer, edge_mask: Pointer, scores: Pointer,
    T: Length, N: Length, S: Length, h: constexpr, E: constexpr, RELU: constexpr, APPROXIMATE: constexpr,
    PAIRS: constexpr, COLUMNS: constexpr, PRECISION: constexpr,
) -> None:  # fmt: skip
    pairs = tl.cast(N, tl.int64) * S
    step, pair = (program() // tl.cdiv(pairs, PAIRS), span(program() % tl.cdiv(pairs, PAIRS) * PAIRS, PAIRS))
    b, t, total = step // T, step % T, tl.zeros([PAIRS, COLUMNS], tl.float32)
    i, j, allowed = _flat_pairs(source_mask, target_mask, edge_mask, b, pair, N, S)
    for first in range(0, h, COLUMNS):
        column = span(first, COLUMNS)
        inside = allowed[:, None] & (column < h)
        hidden = read(source + (step * N + i)[:, None] * h + column, inside)
        hidden += read(target + (step * S + j)[:, None] * h + column, inside)
        hidden = _add_edges(hidden, edges, edge_weight, b * pairs + pair, allowed, t, column, h, E, PRECISION)
        y, _ = _activate(hidden, RELU, APPROXIMATE)
        total += y * read(weight + t * h + column, column < h)
    tl.store(scores + step * pairs + pair, tl.sum(total, 1), pair < pairs)


@triton.jit
def _sweep(
    own: Pointer, other: Pointer, own_mask: Pointer, other_mask: Pointer,
    edges: Pointer, edge_weight: Pointer, edge_mask: Pointer, grad_scores: Pointer,
    step: Block, row: Block, column: Block, feature: Block, T: Block, rows: Block, others: Block,
    h: constexpr, E: constexpr, IS_SOURCE: constexpr, RELU: constexpr, APPROXIMATE: constexpr,
    UNROLL: constexpr, PRECISION: constexpr,
) -> tuple[Block, Block, Block]:  # fmt: skip
    """Holds a tile of one side while the other side's nodes go by. Returns the sums of
    `grad * slope`, of `grad * activation`, and of the first times each edge `feature`."""
    b, pairs = step // T, tl.cast(rows, tl.int64) * others
    real = kept(own_mask, b, row, rows)
    held = read(own + (step * rows + row)[:, None] * h + column, real[:, None] & (column < h))
    to_own, to_weight = tl.zeros(held.shape, tl.float32), tl.zeros(held.shape, tl.float32)
    to_edge_weight = tl.zeros([_EDGES, column.shape[0]], tl.float32)
    for index in tl.range(others, loop_unroll_factor=UNROLL):
        node = tl.zeros_like(b) + index
        pair = row * others + node if IS_SOURCE else node * rows + row
        other_real = kept(other_mask, b, node, others)
        allowed = only_if(real, other_real) & kept(edge_mask, b, pair, pairs)
        hidden = held + read(other + (step * others + node) * h + column, only_if(column < h, other_real))
        hidden = _add_edges(
            hidden, edges, edge_weight, b * pairs + pair, allowed, step % T, column, h, E, PRECISION
        )
        y, slope = _activate(hidden, RELU, APPROXIMATE)
        grad = read(grad_scores + step * pairs + pair, allowed)[:, None]
        to_own += grad * slope
        if IS_SOURCE:
            to_weight += grad * y
            if edges is not None:
                listed = edges + (b * pairs + pair) * E + feature[:, None]
                features = tl.load(listed, (feature < E)[:, None] & allowed, other=0.0)
                sloped = (grad * slope).to(features.dtype)
                to_edge_weight = tl.dot(features, sloped, to_edge_weight, input_precision=PRECISION)
    return tl.where(real[:, None], to_own, 0.0), tl.sum(to_weight, 0), to_edge_weight


@Kernel
def pair_scores_backward(
    source: Pointer, target: Pointer, weight: Pointer, source_mask: Pointer, target_mask: Pointer,
    edges: Pointer, edge_weight: Pointer, edge_mask: Pointer, grad_scores: Pointer,
    grad_source: Pointer, grad_target: Pointer, grad_weight: Pointer, grad_edge_weight: Pointer,
    T: Length, N: Length, S: Length, h: constexpr, E: constexpr, RELU: constexpr, APPROXIMATE: constexpr,
    PARTS: constexpr, ROWS: constexpr, COLUMNS: constexpr, UNROLL: constexpr, PRECISION: constexpr,
) -> None:  # fmt: skip
    """A step's jobs are its source tiles, once for each of `PARTS` blocks of edge features, and
    then its target tiles."""
    job, column = (program() // tl.cdiv(h, COLUMNS), span(program() % tl.cdiv(h, COLUMNS) * COLUMNS, COLUMNS))
    tiles = tl.cdiv(N, ROWS)
    jobs = tiles * PARTS + tl.cdiv(S, ROWS)
    step, job = job // jobs, job % jobs
    w, feature = (read(weight + step % T * h + column, column < h), span(job % PARTS * _EDGES, _EDGES))
    if job < tiles * PARTS:
        row, leads = span(job // PARTS * ROWS, ROWS), only_if(column < h, job % PARTS == 0)
        to_source, to_weight, to_edge_weight = _sweep(
            source, target, source_mask, target_mask, edges, edge_weight, edge_mask, grad_scores,
            step, row, column, feature, T, N, S, h, E, True, RELU, APPROXIMATE, UNROLL, PRECISION,
        )  # fmt: skip
        tl.store(
            grad_source + (step * N + row)[:, None] * h + column, to_source * w, (row < N)[:, None] & leads
        )
        partial = (step * tiles + job // PARTS) * h + column
        tl.store(grad_weight + partial, to_weight, leads)
        if edges is not None:
            inside = (feature < E)[:, None] & (column < h)
            tl.store(grad_edge_weight + partial * E + feature[:, None], to_edge_weight * w, inside)
    else:
        row = span((job - tiles * PARTS) * ROWS, ROWS)
        to_target, _unused, _unused_too = _sweep(
            target, source, target_mask, source_mask, edges, edge_weight, edge_mask, grad_scores,
            step, row, column, feature, T, S, N, h, E, False, RELU, APPROXIMATE, UNROLL, PRECISION,
        )  # fmt: skip
        tl.store(
            grad_target + (step * S + row)[:, None] * h + column,
            to_target * w,
            (row < S)[:, None] & (column < h),
        )


@Kernel
def pair_edges_backward(
    source: Pointer, target: Pointer, weight: Pointer, source_mask: Pointer, target_mask: Pointer,
    edges: Pointer, edge_weight: Pointer, edge_mask: Pointer, grad_scores: Pointer,
    grad_edges: Pointer, T: Length, N: Length, S: Length,
    h: constexpr, E: constexpr, RELU: constexpr, APPROXIMATE: constexpr,
    PAIRS: constexpr, COLUMNS: constexpr, PRECISION: constexpr,
) -> None:  # fmt: skip
    tile, feature = (program() // tl.cdiv(E, _EDGES), span(program() % tl.cdiv(E, _EDGES) * _EDGES, _EDGES))
    pairs, total = tl.cast(N, tl.int64) * S, tl.zeros([PAIRS, _EDGES], tl.float32)
    b, pair = tile // tl.cdiv(pairs, PAIRS), span(tile % tl.cdiv(pairs, PAIRS) * PAIRS, PAIRS)
    i, j, allowed = _flat_pairs(source_mask, target_mask, edge_mask, b, pair, N, S)
    for t in range(T):
        step = b * T + t
        grad = read(grad_scores + step * pairs + pair, allowed)[:, None]
        for first in range(0, h, COLUMNS):
            column = span(first, COLUMNS)
            inside = allowed[:, None] & (column < h)
            hidden = read(source + (step * N + i)[:, None] * h + column, inside)
            hidden += read(target + (step * S + j)[:, None] * h + column, inside)
            hidden = _add_edges(
                hidden, edges, edge_weight, b * pairs + pair, allowed, t, column, h, E, PRECISION
            )
            _, slope = _activate(hidden, RELU, APPROXIMATE)
            sloped = grad * slope * read(weight + t * h + column, column < h)
            units = edge_weight + (t * h + column)[:, None] * E + feature
            projection = tl.load(units, (column < h)[:, None] & (feature < E), other=0.0)
            total = tl.dot(sloped.to(projection.dtype), projection, total, input_precision=PRECISION)
    out = grad_edges + (b * pairs + pair)[:, None] * E + feature
    tl.store(out, tl.where(allowed[:, None], total, 0.0), (pair < pairs)[:, None] & (feature < E))


def _arguments(p: Pairs) -> dict[str, object]:
    (_, T, N, h), tensors = p.source.shape, p._asdict()
    options = {"RELU": tensors.pop("relu"), "APPROXIMATE": p.source.dtype != torch.float32}
    sizes = {"T": T, "N": N, "S": p.target.shape[2], "h": h}
    return {**tensors, **options, **sizes, "E": 0 if p.edges is None else p.edges.shape[3]}


def score(p: Pairs, scores: Tensor) -> None:
    (B, T, N, _), run = p.source.shape, pair_scores.on(p.source)
    run(B * T * run.blocks(N * p.target.shape[2], "PAIRS"), **_arguments(p), scores=scores)


def score_backward(p: Pairs, grad_scores: Tensor, with_edges: bool = False) -> Gradients:
    (B, T, N, h), S, run = p.source.shape, p.target.shape[2], pair_scores_backward.on(p.source)
    E, tiles = 0 if p.edges is None else p.edges.shape[3], run.blocks(N, "ROWS")
    parts, arguments = -(-E // _EDGE_BLOCK), {**_arguments(p), "grad_scores": grad_scores}
    found: Gradients = {"source": torch.empty_like(p.source), "target": torch.empty_like(p.target)}
    to_weight = grad_scores.new_empty(B, T, tiles, h)
    to_edge_weight = None if p.edges is None else grad_scores.new_empty(B, T, tiles, h, E)
    run(
        B * T * (tiles * max(parts, 1) + run.blocks(S, "ROWS")) * run.blocks(h, "COLUMNS"),
        **arguments, grad_source=found["source"], grad_target=found["target"],
        grad_weight=to_weight, grad_edge_weight=to_edge_weight, PARTS=max(parts, 1),
    )  # fmt: skip
    found["weight"] = to_weight.sum((0, 2))
    if to_edge_weight is not None:
        found["edge_weight"] = to_edge_weight.sum((0, 2))
    if with_edges and p.edges is not None:
        found["edges"], run = torch.empty_like(p.edges), pair_edges_backward.on(p.source)
        run(B * run.blocks(N * S, "PAIRS") * parts, **arguments, grad_edges=found["edges"])
    return found
