"""The kernel that reduces the rows of an ordering, in the two launches of `graphs.chunks`."""

import triton.language as tl

from ...gpu.functions import LOWEST, grid, read, span
from ...gpu.launch import Kernel, Length, Pointer, constexpr
from ...graphs.chunks import before_first_cut, fold, fold_chunks, row_results
from .hidden import activated_units, score_gradients


@Kernel
def graph_rows(
    source: Pointer, target: Pointer, weight: Pointer, edges: Pointer, edge_weight: Pointer, bias: Pointer,
    grad: Pointer, terms: Pointer, shares: Pointer, carried: Pointer, top: Pointer, total: Pointer,
    by_target: Pointer, offsets: Pointer, ordered: Pointer, chunks: Pointer, out: Pointer,
    E: Length, rows: Length, slope: tl.float32,
    H: constexpr, C: constexpr, F: constexpr, WIDTH: constexpr, TERM: constexpr, CHUNK: constexpr,
    ROWS: constexpr, EDGES: constexpr, COLUMNS: constexpr,
) -> None:  # fmt: skip
    """A program reduces some columns of a few chunks or, given `out`, of a few rows.

    The columns are heads for the TERM `top`, `powers` and `terms`. They are all heads' channels for
    `messages`, `to_target` and `to_source`. The last of these walks the ordering by source.

    Grid: (WIDTH / COLUMNS, chunks or rows / ROWS). chunks: [E / CHUNK, WIDTH]. out: [rows, WIDTH].
    `by_edge` has the other shapes.
    """
    is_maximum: constexpr = TERM == "top"
    count = tl.cdiv(E, CHUNK) if out is None else rows
    column_block, _, block = grid(1, tl.cdiv(count, ROWS))
    column = column_block.to(tl.int32) * COLUMNS + tl.arange(0, COLUMNS)
    exists = column < WIDTH
    item = span(block * ROWS, ROWS)
    if out is None:
        begin = item.to(tl.int32) * CHUNK
        is_used = (item < count) & (item * CHUNK < tl.load(offsets + rows))
        row = tl.load(ordered + E + begin, is_used, other=0)
        if TERM == "to_source":  # that was the edge's place by target
            row = tl.load(by_target + row, is_used, other=0)
        row = row.to(tl.int64)
        length = tl.minimum(tl.load(offsets + row + 1, is_used, other=0) - begin, CHUNK)
    else:
        row = item
        begin = tl.load(offsets + row, item < count, other=0)
        end = tl.load(offsets + row + 1, item < count, other=0)
        length = before_first_cut(begin, end, CHUNK)

    sums = tl.full([ROWS, EDGES, COLUMNS], LOWEST if is_maximum else 0.0, tl.float32)
    own = row[:, None, None]
    columns = column[None, None, :]
    for first in range(0, tl.max(length, 0), EDGES):
        step = (first + tl.arange(0, EDGES))[None, :, None]
        real = step < length[:, None, None]
        live = real & (columns < WIDTH)
        place = (begin[:, None, None] + step).to(tl.int64)
        if TERM == "top" or TERM == "terms":
            term = read(terms + place * H + columns, live)
        elif TERM == "powers":
            shifted = read(terms + place * H + columns, live) - read(top + own * H + columns, live)
            term = tl.where(live, tl.exp(shifted), 0.0)
        else:
            head = columns // C
            other = tl.load(ordered + place, real, other=0).to(tl.int64)
            if TERM == "messages":
                term = read(carried + place * H + head, live) * read(source + other * WIDTH + columns, live)
            else:
                number = tl.load(ordered + place + E + E, real, other=0).to(tl.int64)
                sender = own if TERM == "to_source" else other
                receiver = other if TERM == "to_source" else own
                if TERM == "to_source":
                    place = tl.load(ordered + place + E, real, other=0).to(tl.int64)
                _activated, derivative = activated_units(
                    source, target, edges, edge_weight, sender, receiver, number, real,
                    columns, columns < WIDTH, slope, WIDTH, F,
                )  # fmt: skip
                term = score_gradients(terms, shares, total, place, receiver, head, live, H)
                term *= derivative * read(weight + columns, live)
                if TERM == "to_source":
                    term += read(carried + place * H + head, live) * read(
                        grad + other * WIDTH + columns, live
                    )
        sums = fold(sums, term, live, is_maximum)

    inside = (item < count)[:, None] & exists
    if out is None:
        tl.store(chunks + item[:, None] * WIDTH + column, row_results(sums, is_maximum), inside)
    else:
        width = tl.full([], WIDTH, tl.int64)
        sums = fold_chunks(sums, chunks, begin, end, column, exists, width, is_maximum, CHUNK, EDGES)
        result = row_results(sums, is_maximum)
        if bias is not None:
            result += read(bias + column, exists)
        tl.store(out + row[:, None] * WIDTH + column, result, inside)
