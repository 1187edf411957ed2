"""Arithmetic on soft sets, whose members each belong with some probability."""

import torch
import torch.nn.functional as F
from torch import Tensor

COMBINATIONS = ("first", "both", "either")
COMPARISONS = ("equal", "fewer", "more", "same")
_MOST_EXACT = 128  # nodes, beyond which a count is exact only if few of them are uncertain
_UNCERTAIN = 16


def union(first: Tensor, second: Tensor) -> Tensor:
    return first + second - first * second


def combine(first: Tensor, second: Tensor) -> Tensor:
    """`[B, N]` twice gives `[B, 4, N]`: each of `COMBINATIONS`, then the second set."""
    return torch.stack([first, first * second, union(first, second), second], 1)


def count_distribution(membership: Tensor) -> Tensor:
    """Poisson-binomial: `[..., N]` independent memberships give P(0 members) ... P(N members)."""
    if membership.shape[-1] > _MOST_EXACT:
        return _count_among_many(membership)
    chances = F.pad(torch.ones_like(membership[..., :1]), (0, membership.shape[-1]))
    for member in membership[..., None].unbind(-2):
        chances = torch.lerp(chances, chances.roll(1, -1), member)
    return chances


def _count_among_many(membership: Tensor) -> Tensor:
    """The least certain members count exactly, and the others by their sum. Its cost is linear in N."""
    uncertain = membership.gather(-1, (membership * (1 - membership)).topk(_UNCERTAIN).indices)
    others = (membership.sum(-1, keepdim=True) - uncertain.sum(-1, keepdim=True)).clamp(min=0)
    whole = others.detach().floor()
    chances = count_distribution(torch.cat([uncertain, others - whole], -1))
    counts = whole.long() + torch.arange(chances.shape[-1], device=chances.device)
    N = membership.shape[-1]
    return chances.new_zeros(*chances.shape[:-1], N + 1).scatter_add(-1, counts.clamp(max=N), chances)


def capped(counts: Tensor, largest: int) -> Tensor:
    """P(0) ... P(largest), then P(more)."""
    counts = F.pad(counts, (0, max(0, largest + 1 - counts.shape[1])))
    return torch.cat([counts[:, : largest + 1], counts[:, largest + 1 :].sum(1, keepdim=True)], 1)


def compare_counts(first: Tensor, second: Tensor) -> dict[str, Tensor]:
    equal = (first * second).sum(1)
    fewer = (first * (1 - second.cumsum(1))).sum(1)
    return {"equal": equal, "fewer": fewer, "more": 1 - equal - fewer}


def chance_of_none(membership: Tensor) -> Tensor:
    """`[..., N]` gives `[...]`. A product's gradient would wait for the device, so this sums logarithms."""
    return torch.log1p(-membership.clamp(max=1 - 1e-7)).sum(-1).exp()


def shares(mass: Tensor) -> Tensor:
    return mass / (mass.sum(-1, keepdim=True) + 1e-12)


def mean_values(mass: Tensor, values: Tensor) -> Tensor:
    """`[B, sets, N]` and `[B, N, D]` give each set's mean, the paper's Eq. 10."""
    return (mass @ values) / (mass.sum(-1, keepdim=True) + 1e-12)
