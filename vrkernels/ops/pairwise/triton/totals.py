"""The kernel that adds up the partial gradients of the pairwise backward, in a fixed order."""

import triton
import triton.language as tl

from ...gpu.functions import program, read, span
from ...gpu.launch import Block, Kernel, Length, LongLength, Pointer, constexpr


@triton.jit
def _add_parts(
    parts: Pointer, out: Pointer, block: Block, count: Block, width: Block,
    ROWS: constexpr, COLUMNS: constexpr, E: constexpr = 0, h: constexpr = 0,
) -> Block:  # fmt: skip
    """Sums that block of columns of `parts [count, width]`. Returns its number among the later blocks.

    Given E and h, the parts end in the axes `[E, h]`, and `out` in `[h, E]`.
    """
    if parts is not None:
        if (block >= 0) & (block * COLUMNS < width):
            column = span(block * COLUMNS, COLUMNS)
            total = tl.zeros([ROWS, COLUMNS], tl.float32)
            for first in range(0, count, ROWS):
                row = span(first, ROWS)
                inside = (row < count)[:, None] & (column < width)
                total += read(parts + row[:, None] * width + column, inside)
            place = (column // (E * h) * h + column % h) * E + column // h % E if E * h else column
            tl.store(out + place, tl.sum(total, 0), column < width)
        block -= tl.cdiv(width, COLUMNS)
    return block


@Kernel
def pair_totals(
    target_parts: Pointer, weight_parts: Pointer, edge_weight_parts: Pointer, other_parts: Pointer,
    grad_target: Pointer, grad_weight: Pointer, grad_edge_weight: Pointer, grad_other: Pointer,
    groups: Length, B: Length, T: Length, other_count: Length, targets: LongLength, other_width: LongLength,
    h: constexpr, E: constexpr, FEW: constexpr, WIDE: constexpr, ROWS: constexpr, COLUMNS: constexpr,
) -> None:  # fmt: skip
    """A program adds up a block of columns of one gradient's parts, and rounds it to that gradient's dtype.

    Grid: the blocks of the four gradients in turn. The targets' parts are few and long, and so take tiles
    of FEW by WIDE. The others are many and short, and come first, as each of their programs runs longer.
    The first three pointers are `pair_scores_backward`'s. other_parts: [other_count, other_width].
    """
    units = tl.cast(T, tl.int64) * h
    block = _add_parts(weight_parts, grad_weight, program(), groups * B, units, ROWS, COLUMNS)
    block = _add_parts(edge_weight_parts, grad_edge_weight, block, groups * B, units * E, ROWS, COLUMNS, E, h)
    block = _add_parts(other_parts, grad_other, block, other_count, other_width, ROWS, COLUMNS)
    _add_parts(target_parts, grad_target, block, groups, targets * h, FEW, WIDE)
