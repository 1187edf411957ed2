"""The subset sampler in plain PyTorch.

Row j draws a digit below C(n, k) - j: which of the subsets that earlier rows left over it takes.
Undoing those removals gives t distinct ranks, uniform over all ordered choices, and one pass over
the objects turns a rank into its subset. From 2^52 subsets on, ranks no longer fit, and the same
pass takes each object at random instead; two rows then coincide with a chance below t^2 / 2^53.
"""

import math

import torch
from torch import Tensor

from ..philox import philox

MAX_RANKED = 2**52


def _on_device(values: list[int], like: Tensor) -> Tensor:
    """`[values, 1]`. Filled in place, as a CUDA graph can capture no copy from the host."""
    return torch.stack([like.new_full((1,), value, dtype=torch.int64) for value in values])


def _distinct_ranks(seed: Tensor, row: Tensor, group: Tensor, count: Tensor) -> Tensor:
    high, low, extra, _ = philox(seed, torch.zeros_like(row), row, group)
    left = (count - row).clamp(min=1)
    digit = (high >> 2 << 32 | low) % left
    for shift in range(0, 32, 8):
        digit = (digit << 8 | extra >> shift & 255) % left
    rank = digit.clone()
    for earlier in reversed(range(len(row) - 1)):
        later = rank[..., earlier + 1 :]
        later += later >= digit[..., earlier, None]
    return rank


def sample(seed: Tensor, n: int, sizes: list[int], out: Tensor) -> None:
    batch, S, t, width = out.shape
    size = _on_device(sizes, out)
    count = _on_device([min(math.comb(n, k), MAX_RANKED) for k in sizes], out)
    row = torch.arange(t, device=out.device)
    group = torch.arange(batch * S, device=out.device).view(batch, S, 1)
    rank = _distinct_ranks(seed, row, group, count)
    ranked = count < MAX_RANKED
    any_unranked = any(math.comb(n, k) >= MAX_RANKED for k in sizes)

    wanted = torch.where(row < count, size, 0).expand_as(rank)
    found = out.new_full((batch, S, t, width + 1), -1)  # the last column takes the rejects
    for index in range(n):
        with_object = count * wanted // (n - index)
        take = (rank < with_object) & (wanted > 0)
        if any_unranked:
            bits = philox(seed, torch.full_like(row, index), row, group)[0]
            take = torch.where(ranked, take, bits * (n - index) >> 32 < wanted)
        rank = torch.where(take, rank, rank - with_object)
        count = torch.where(take, with_object, count - with_object)
        found.scatter_(-1, torch.where(take, size - wanted, width)[..., None], index)
        wanted = wanted - take.long()
    out.copy_(found[..., :width])
