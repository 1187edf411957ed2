"""The subset sampler for a GPU without the CUDA extension. `reference` explains the method."""

from collections.abc import Iterator

import triton
import triton.language as tl
from torch import Tensor

from ..gpu.functions import grid, span
from ..gpu.launch import Block, Kernel, Length, Pointer, constexpr
from .reference import MAX_RANKED

_MAX_RANKED = tl.constexpr(MAX_RANKED)


@triton.jit
def _words(seed: Block, position: Block, row: Block, group: Block) -> tuple[Block, Block, Block]:
    """Three random 32-bit words for each row."""
    zero = tl.zeros(row.shape, tl.int64)
    first, second, third, _ = tl.philox(
        seed,
        (zero + position).to(tl.uint32),
        row.to(tl.uint32),
        (zero + group).to(tl.uint32),
        (zero + (group >> 32)).to(tl.uint32),
    )
    return first.to(tl.int64), second.to(tl.int64), third.to(tl.int64)


@triton.jit
def _digit(seed: Block, row: Block, group: Block, count: Block) -> Block:
    """Which of the subsets that earlier rows left over each row takes."""
    high, low, extra = _words(seed, 0, row, group)
    left = tl.maximum(count - row, 1)
    # A 94-bit random number modulo `left`, in pieces that cannot overflow 64 bits.
    digit = (high >> 2 << 32 | low) % left
    for shift in tl.static_range(0, 32, 8):
        digit = (digit << 8 | extra >> shift & 255) % left
    return digit


@triton.jit
def _count_subsets(n: Block, size: Block) -> Block:
    """C(n, size), or `_MAX_RANKED` if it is no smaller."""
    taken = tl.zeros_like(size)
    count = taken + 1
    while (taken < tl.minimum(size, n - size)) & (count < _MAX_RANKED):
        count = count * (n - taken) // (taken + 1)
        taken += 1
    return tl.minimum(count, _MAX_RANKED)


@Kernel
def sample_rows(
    seed: Pointer, out: Pointer, n: Length, S: Length, t: Length, width: Length,
    first_index: Length, run_length: Length, first_size: Length, size_step: Length, ROWS: constexpr,
) -> None:  # fmt: skip
    """A program draws some subsets of one size for one sample. A launch takes a run of evenly spaced sizes.

    Grid: (batch, run_length, t / ROWS).
    seed: [1]. out: [batch, S, t, width].
    """
    sample, in_run, row_block = grid(run_length, tl.cdiv(t, ROWS))
    group = sample * S + first_index + in_run
    first = row_block * ROWS
    row = span(first, ROWS)
    key = tl.load(seed)
    size = first_size + in_run * size_step
    count = _count_subsets(n, size)
    rank = _digit(key, row, group, count)
    # Stepping over the earlier rows' choices, latest first, makes the digit a rank among all subsets.
    last = tl.minimum(first + ROWS, t) - 1
    for back in range(1, last + 1):
        earlier = last - back
        taken = _digit(key, span(earlier, 1), group, count)
        rank += ((row > earlier) & (rank >= taken)).to(tl.int64)

    out += (group * t + row) * width
    members = tl.where((row < count) & (row < t), size, 0)
    wanted = members
    choices = tl.zeros([ROWS], tl.int64) + count
    # Each object in turn is taken or not: by the rank, or by chance if there are too many subsets to rank.
    for index in range(n):
        if count < _MAX_RANKED:
            with_object = choices * wanted // (n - index)
            take = (rank < with_object) & (wanted > 0)
            rank = tl.where(take, rank, rank - with_object)
            choices = tl.where(take, with_object, choices - with_object)
        else:
            bits, _, _ = _words(key, index, row, group)
            take = bits * (n - index) >> 32 < wanted
        tl.store(out + size - wanted, index, take)
        wanted -= take.to(tl.int64)
    for place in range(width):
        tl.store(out + place, -1, (place >= members) & (row < t))


def _runs(sizes: list[int]) -> Iterator[tuple[int, int, int]]:
    """Each run's first index, length and step.

    So sizes travel by value. A table on the device would need a copy, which a CUDA graph cannot
    capture, or a cache, which could end up in one graph's memory pool.
    """
    first = 0
    while first < len(sizes):
        end = min(first + 2, len(sizes))
        step = sizes[end - 1] - sizes[first]
        while end < len(sizes) and sizes[end] - sizes[end - 1] == step:
            end += 1
        yield first, end - first, step
        first = end


def sample(seed: Tensor, n: int, sizes: list[int], out: Tensor) -> None:
    batch, S, t, width = out.shape
    run = sample_rows.on(out)
    for first, length, step in _runs(sizes):
        run(
            batch * length * run.blocks(t, "ROWS"), seed=seed, out=out, n=n, S=S, t=t, width=width,
            first_index=first, run_length=length, first_size=sizes[first], size_step=step,
        )  # fmt: skip
