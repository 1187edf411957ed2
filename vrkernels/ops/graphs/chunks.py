"""Reduces the rows of an `Ordering` in Triton, so that a hub stalls no program.

The sorted edges are cut at every multiple of CHUNK. A first launch reduces what follows each cut, up to the
next cut or the row's end. The second takes each row's edges before its first cut, and then its chunks'
results. Both fold into a tile `total [ROWS, EDGES, COLUMNS]`.
"""

import triton
import triton.language as tl

from ..gpu.functions import read
from ..gpu.launch import Block, Pointer, constexpr

NODE_CHUNK = 64  # edges


@triton.jit
def before_first_cut(begin: Block, end: Block, CHUNK: constexpr) -> Block:
    """How many of a row's edges are in no chunk."""
    return tl.minimum(end, tl.cdiv(begin, CHUNK) * CHUNK) - begin


@triton.jit
def fold(total: Block, terms: Block, live: Block, IS_MAXIMUM: constexpr) -> Block:
    """For a sum, the terms that are not live must be zero."""
    if IS_MAXIMUM:  # NaN wins, and so shows
        total = tl.where(live & ((terms > total) | (terms != terms)), terms, total)
    else:
        total += terms
    return total


@triton.jit
def fold_chunks(
    total: Block, chunks: Pointer, begin: Block, end: Block, column: Block, exists: Block, width: Block,
    IS_MAXIMUM: constexpr, CHUNK: constexpr, EDGES: constexpr,
) -> Block:  # fmt: skip
    """Folds in the rows' own results among `chunks [E / CHUNK, width]`."""
    first_chunk = tl.cdiv(begin, CHUNK)
    own_chunks = tl.cdiv(end, CHUNK) - first_chunk
    for first in tl.range(0, tl.max(own_chunks, 0), EDGES, loop_unroll_factor=4):
        place = first + tl.arange(0, EDGES)
        real = (place < own_chunks[:, None])[:, :, None]
        terms = read(chunks + ((first_chunk[:, None] + place) * width)[:, :, None] + column, real & exists)
        total = fold(total, terms, real, IS_MAXIMUM)
    return total


@triton.jit
def row_results(total: Block, IS_MAXIMUM: constexpr) -> Block:
    if IS_MAXIMUM:
        result = tl.max(total, 1)  # which passes over NaN
        result += tl.sum(tl.where(total <= result[:, None, :], 0.0, total), 1)
    else:
        result = tl.sum(total, 1)
    return result
