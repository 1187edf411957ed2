"""The subset sampler for a GPU without the CUDA extension. `reference` explains the method."""

import triton
import triton.language as tl
from torch import Tensor

from ..gpu.functions import program, span
from ..gpu.launch import Block, Kernel, Length, Pointer, constexpr
from .reference import MAX_RANKED, size_table

_MAX_RANKED = tl.constexpr(MAX_RANKED)


@triton.jit
def _words(seed: Block, position: Block, row: Block, group: Block) -> tuple[Block, Block, Block]:
    zero = tl.zeros(row.shape, tl.int64)
    a, b, c, _ = tl.philox(
        seed,
        (zero + position).to(tl.uint32),
        row.to(tl.uint32),
        (zero + group).to(tl.uint32),
        (zero + (group >> 32)).to(tl.uint32),
    )
    return a.to(tl.int64), b.to(tl.int64), c.to(tl.int64)


@triton.jit
def _digit(seed: Block, row: Block, group: Block, count: Block) -> Block:
    high, low, extra = _words(seed, 0, row, group)
    left = tl.maximum(count - row, 1)
    digit = (high >> 2 << 32 | low) % left
    for shift in tl.static_range(0, 32, 8):
        digit = (digit << 8 | extra >> shift & 255) % left
    return digit


@Kernel
def sample_rows(
    seed: Pointer, table: Pointer, out: Pointer, n: Length, S: Length, t: Length, width: Length,
    ROWS: constexpr,
) -> None:  # fmt: skip
    group, first = program() // tl.cdiv(t, ROWS), program() % tl.cdiv(t, ROWS) * ROWS
    key, row = tl.load(seed), span(first, ROWS)
    size, count = tl.load(table + group % S), tl.load(table + S + group % S)
    rank, last = _digit(key, row, group, count), tl.minimum(first + ROWS, t) - 1
    for back in range(1, last + 1):
        earlier = last - back
        taken = _digit(key, span(earlier, 1), group, count)
        rank += ((row > earlier) & (rank >= taken)).to(tl.int64)

    out += (group * t + row) * width
    members = tl.where((row < count) & (row < t), size, 0)
    wanted, choices = members, tl.zeros([ROWS], tl.int64) + count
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


def sample(seed: Tensor, n: int, sizes: list[int], out: Tensor) -> None:
    (batch, S, t, width), run = out.shape, sample_rows.on(out)
    table = size_table(n, tuple(sizes), out.device)
    run(batch * S * run.blocks(t, "ROWS"), seed=seed, table=table, out=out, n=n, S=S, t=t, width=width)
