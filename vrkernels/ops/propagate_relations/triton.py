"""Every result is a reduction over the rows of one of the graph's orderings, so nothing needs atomics.

With `g` the gradient of an edge's target, `w` its weight, and `m = message(x, relation)`:

    result        rows       an edge's term
    out           targets    w m
    ties          targets    1 where w m reaches the maximum or minimum
    d x           sources    g w ∂m/∂x
    d relation    types      g w ∂m/∂relation

Under `max` and `min`, `g` is divided by the ties, and is zero for an edge that does not reach the extreme.

Hubs are cut into chunks, as `graphs.chunks` describes.

A *column* is one (sample, feature). A mass `[B, N]` has the width `d = 0` here. What is gathered of it is
first transposed, so that a node's columns lie together.
"""

from collections.abc import Container
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..gpu.functions import INFINITY, grid, program, read, span
from ..gpu.launch import Block, Kernel, Length, Pointer, constexpr
from ..graphs.chunks import NODE_CHUNK, before_first_cut, fold, fold_chunks, row_results
from ..registry import Gradients
from . import EXTREMES, Inputs
from .ordering import SOURCE, TARGET, TYPE

_SOURCE, _TARGET, _TYPE = map(tl.constexpr, (SOURCE, TARGET, TYPE))
_TYPE_CHUNK = 256  # types are few and their rows long


@triton.jit
def _columns(
    first: Block, B: Block, rows: Block, d: constexpr, COLUMNS: constexpr
) -> tuple[Block, Block, Block]:
    """Which columns exist, their offsets in a gathered tensor of so many rows, and a row's stride there."""
    column = first + tl.arange(0, COLUMNS)
    if d == 0:
        exists = column < B
        offset = column.to(tl.int64)
        stride = tl.cast(B, tl.int64)
    else:
        exists = column // d < B
        offset = (column // d).to(tl.int64) * rows * d + column % d
        stride = tl.full([], d, tl.int64)
    return exists, offset, stride


@triton.jit
def _factors(
    x: Pointer, relation: Pointer, grad: Pointer, extreme: Pointer, degrees: Pointer,
    source: Block, target: Block, kind: Block, weight: Block, real: Block, first_column: Block,
    B: Block, N: Block, relation_rows: Block,
    d: constexpr, MESSAGE: constexpr, COLUMNS: constexpr,
) -> tuple[Block, Block, Block, Block, Block]:  # fmt: skip
    """For a tile of edges, with columns added: x, the relation, `m`, whether `w m` is the extreme, and `g`.

    The compiler leaves out the loads behind those that the caller does not use.
    """
    exists, node_columns, stride = _columns(first_column, B, N, d, COLUMNS)
    _, relation_columns, _ = _columns(first_column, B, relation_rows, d, COLUMNS)
    live = tl.expand_dims(real, -1) & exists
    state = read(x + tl.expand_dims(source * stride, -1) + node_columns, live)
    related = read(relation + tl.expand_dims(kind * stride, -1) + relation_columns, live)
    message = state * related if MESSAGE == "multiply" else state + related
    at_target = tl.expand_dims(target * stride, -1) + node_columns
    wins = live
    if extreme is not None:
        wins = live & (message * tl.expand_dims(weight, -1) == read(extreme + at_target, live))
    incoming = message
    if grad is not None:
        incoming = read(grad + at_target, live)
        if extreme is not None:  # a product, so that a NaN reaches the other edges too, as in PyTorch
            incoming *= wins.to(tl.float32)
    if degrees is not None:
        degree = tl.load(degrees + target + 1, real, other=1) - tl.load(degrees + target, real, other=0)
        incoming *= tl.expand_dims(1 / degree.to(tl.float32), -1)
    return state, related, message, wins, incoming


@Kernel
def reduce_rows(
    x: Pointer, relation: Pointer, edge_weight: Pointer, grad: Pointer, extreme: Pointer, degrees: Pointer,
    edges: Pointer, offsets: Pointer, ordered: Pointer, chunks: Pointer, out: Pointer, saved: Pointer,
    B: Length, N: Length, E: Length, rows: Length, relation_rows: Length,
    d: constexpr, MESSAGE: constexpr, REDUCE: constexpr, FIELD: constexpr, CHUNK: constexpr,
    ROWS: constexpr, EDGES: constexpr, COLUMNS: constexpr,
) -> None:  # fmt: skip
    """A program reduces some columns of a few chunks or, given `out` or `saved`, of a few rows.

    Grid: (columns / COLUMNS, chunks or rows / ROWS). Programs that run together share their columns,
    so that those of all nodes fit the cache.
    x, grad, extreme: [B, N, d]. relation: [B, relation_rows, d], where no rows means one for all samples.
    edge_weight: [E]. degrees: the targets' offsets, under `mean`. edges: [3, E].
    offsets, ordered: the `Ordering` by FIELD. chunks: [E / CHUNK, columns]. out: [B, rows, d].
    saved: the same in float32, laid out for gathering.
    """
    takes_chunks: constexpr = out is None and saved is None
    is_maximum: constexpr = REDUCE == "max" or REDUCE == "min"
    sign: constexpr = -1.0 if REDUCE == "min" else 1.0  # a minimum is minus the maximum of the negatives
    count = tl.cdiv(E, CHUNK) if takes_chunks else rows
    column_block, _, block = grid(1, tl.cdiv(count, ROWS))
    first_column = column_block.to(tl.int32) * COLUMNS
    item = span(block * ROWS, ROWS)
    if takes_chunks:
        begin = item.to(tl.int32) * CHUNK
        number = tl.load(ordered + 2 * tl.cast(E, tl.int64) + begin, item < count, other=0)
        row = tl.load(edges + FIELD * tl.cast(E, tl.int64) + number, item < count, other=0).to(tl.int64)
        end = tl.load(offsets + row + 1, item < count, other=0)
        length = tl.minimum(end - begin, CHUNK)
    else:
        row = item
        begin = tl.load(offsets + row, item < count, other=0)
        end = tl.load(offsets + row + 1, item < count, other=0)
        length = before_first_cut(begin, end, CHUNK)

    total = tl.full([ROWS, EDGES, COLUMNS], -INFINITY if is_maximum else 0.0, tl.float32)
    own = tl.broadcast_to(row[:, None], [ROWS, EDGES])
    for first in range(0, tl.max(length, 0), EDGES):
        place = first + tl.arange(0, EDGES)
        real = place < length[:, None]
        listed = ordered + (begin[:, None] + place)
        one = tl.load(listed, real, other=0).to(tl.int64)
        other = tl.load(listed + E, real, other=0).to(tl.int64)
        weight = tl.full([ROWS, EDGES], 1.0, tl.float32)
        if edge_weight is not None:
            weight = read(edge_weight + tl.load(listed + E + E, real, other=0), real)
        state, related, message, wins, incoming = _factors(
            x, relation, grad, extreme, degrees,
            own if FIELD == _SOURCE else one,
            own if FIELD == _TARGET else one if FIELD == _SOURCE else other,
            own if FIELD == _TYPE else other,
            weight, real, first_column, B, N, relation_rows, d, MESSAGE, COLUMNS,
        )  # fmt: skip
        if FIELD != _TARGET:
            terms = incoming * weight[:, :, None]
            if MESSAGE == "multiply":
                terms *= related if FIELD == _SOURCE else state
        elif extreme is not None:
            terms = wins.to(tl.float32)
        else:
            terms = sign * message * weight[:, :, None]
        total = fold(total, terms, real[:, :, None], is_maximum)

    exists, columns, stride = _columns(first_column, B, rows, d, COLUMNS)
    column = span(first_column, COLUMNS)
    width = tl.cast(B, tl.int64) * (d if d else 1)
    if not takes_chunks:
        total = fold_chunks(total, chunks, begin, end, column, exists, width, is_maximum, CHUNK, EDGES)
    result = row_results(total, is_maximum)

    inside = (item < count)[:, None] & exists
    if takes_chunks:
        tl.store(chunks + item[:, None] * width + column, result, inside)
    else:
        if REDUCE == "mean":
            result /= (end - begin).to(tl.float32)[:, None]
        result = tl.where((end > begin)[:, None], sign * result, 0.0)
        offset = row[:, None] * stride + columns
        if saved is not None:
            tl.store(saved + offset, result, inside)
        if out is not None:
            tl.store(out + (row[:, None] + column * rows if d == 0 else offset), result, inside)


@Kernel
def edge_weight_backward(
    x: Pointer, relation: Pointer, edge_weight: Pointer, grad: Pointer, extreme: Pointer, degrees: Pointer,
    edges: Pointer, grad_edge_weight: Pointer, B: Length, N: Length, E: Length, relation_rows: Length,
    d: constexpr, MESSAGE: constexpr, EDGES: constexpr, COLUMNS: constexpr,
) -> None:  # fmt: skip
    """A program sums `g m` over all columns, for a few edges.

    Grid: (E / EDGES). The first seven pointers are `reduce_rows`'s. grad_edge_weight: [E].
    """
    edge = span(program() * EDGES, EDGES)
    real = edge < E
    source = tl.load(edges + edge, real, other=0).to(tl.int64)
    target = tl.load(edges + edge + E, real, other=0).to(tl.int64)
    kind = tl.load(edges + edge + E + E, real, other=0).to(tl.int64)
    weight = read(edge_weight + edge, real)
    total = tl.zeros([EDGES, COLUMNS], tl.float32)
    for first in range(0, B * (d if d else 1), COLUMNS):
        _state, _related, message, _wins, incoming = _factors(
            x, relation, grad, extreme, degrees, source, target, kind, weight, real, first,
            B, N, relation_rows, d, MESSAGE, COLUMNS,
        )  # fmt: skip
        total += incoming * message
    tl.store(grad_edge_weight + edge, tl.sum(total, 1), real)


def allocate(inputs: Inputs) -> list[Tensor]:
    """The output, and under `max` or `min` its float32 copy."""
    x = inputs.x
    saved = x.numel() if inputs.reduce in EXTREMES else 0
    return [torch.empty_like(x), x.new_empty(saved, dtype=torch.float32)]


def _for_gathering(tensor: Tensor) -> Tensor:
    return tensor.T.contiguous() if tensor.dim() == 2 else tensor


def _shared(inputs: Inputs) -> dict[str, Any]:
    """The arguments of every launch."""
    x = inputs.x
    relation = inputs.relation
    is_mass = x.dim() == 2
    return {
        "x": _for_gathering(x),
        "relation": _for_gathering(relation.expand(len(x), -1) if is_mass else relation),
        "edge_weight": inputs.edge_weight,
        "grad": None,
        "extreme": None,
        "degrees": None,
        "edges": inputs.edges,
        "B": x.shape[0],
        "N": x.shape[1],
        "E": inputs.edges.shape[1],
        "relation_rows": 0 if len(relation) == 1 else relation.shape[1],
        "d": 0 if is_mass else x.shape[2],
        "MESSAGE": inputs.message,
    }


def _reduce(
    inputs: Inputs, shared: dict[str, Any], field: int, reduce: str, out: Tensor | None, saved: Tensor | None
) -> None:
    """Reduces the rows of the ordering by `field`."""
    offsets, ordered = {
        TARGET: (inputs.target_offsets, inputs.by_target),
        SOURCE: (inputs.source_offsets, inputs.by_source),
        TYPE: (inputs.type_offsets, inputs.by_type),
    }[field]
    columns = shared["B"] * (shared["d"] if inputs.x.dim() == 3 else 1)
    rows = len(offsets) - 1
    chunk = _TYPE_CHUNK if field == TYPE else NODE_CHUNK
    chunks = offsets.new_empty(-(-shared["E"] // chunk), columns, dtype=torch.float32)
    arguments = shared | {"offsets": offsets, "ordered": ordered, "chunks": chunks, "rows": rows}
    arguments |= {"REDUCE": reduce, "FIELD": field, "CHUNK": chunk}
    run = reduce_rows.on(inputs.x, "chunks")
    run(run.blocks(columns, "COLUMNS") * run.blocks(len(chunks), "ROWS"), **arguments, out=None, saved=None)
    run = reduce_rows.on(inputs.x, "types" if field == TYPE else "nodes")
    run(run.blocks(columns, "COLUMNS") * run.blocks(rows, "ROWS"), **arguments, out=out, saved=saved)


def forward(inputs: Inputs, out: Tensor, extreme: Tensor) -> None:
    saved = extreme if inputs.reduce in EXTREMES else None
    _reduce(inputs, _shared(inputs), TARGET, inputs.reduce, out, saved)


def backward(inputs: Inputs, saved: list[Tensor], grads: list[Tensor], needed: Container[str]) -> Gradients:
    shared = _shared(inputs)
    grad = _for_gathering(grads[0])
    if inputs.reduce in EXTREMES:
        shared["extreme"] = saved[0]
        if inputs.ties_share:
            ties = torch.empty_like(grad, dtype=torch.float32)
            _reduce(inputs, shared, TARGET, "sum", None, ties)
            grad = torch.div(grad, ties, out=ties)
    shared |= {"grad": grad, "degrees": inputs.target_offsets if inputs.reduce == "mean" else None}

    found: Gradients = {}
    if "x" in needed:
        found["x"] = torch.empty_like(inputs.x)
        _reduce(inputs, shared, SOURCE, "sum", found["x"], None)
    if "relation" in needed:
        serves_all = len(inputs.relation) != len(inputs.x)
        dtype = torch.float32 if serves_all else inputs.x.dtype
        by_sample = inputs.x.new_empty(len(inputs.x), *inputs.relation.shape[1:], dtype=dtype)
        _reduce(inputs, shared, TYPE, "sum", by_sample, None)
        found["relation"] = by_sample.sum(0, keepdim=True) if serves_all else by_sample
    if inputs.edge_weight is not None and "edge_weight" in needed:
        found["edge_weight"] = torch.empty_like(inputs.edge_weight)
        if not inputs.x.numel():  # a width of zero would read as a mass
            return found | {"edge_weight": found["edge_weight"].zero_()}
        run = edge_weight_backward.on(inputs.x)
        run(run.blocks(shared["E"], "EDGES"), **shared, grad_edge_weight=found["edge_weight"])
    return found
