"""CRN units with the subset sizes and sampling that a configuration asks for."""

from __future__ import annotations

import itertools
import math
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor

from vrkernels.nn import ConditionalRelation, SubsetSampler

from ...core.errors import InputError

if TYPE_CHECKING:
    from ..config import Form, HcrnConfig

_MOST_LISTED_OBJECTS = 16


class SupersetSampler(SubsetSampler):
    """Picks from a list of all subsets, as TRN does. It is slower, and draws from the same distribution."""

    listed: Tensor  # [subsets, largest size], size after size and padded with -1

    def __init__(self, n: int, sizes: list[int], t: int) -> None:
        super().__init__(n, sizes, t)
        if n > _MOST_LISTED_OBJECTS:
            raise InputError(
                f"sampling=superset lists the subsets of {_MOST_LISTED_OBJECTS} objects at most, not {n}"
            )
        self.counts = [math.comb(n, size) for size in sizes]
        subsets = (subset for size in sizes for subset in itertools.combinations(range(n), size))
        rows = [[*subset] + [-1] * (max(sizes) - len(subset)) for subset in subsets]
        # A buffer moves with the model, so that no step copies from the host.
        self.register_buffer("listed", torch.tensor(rows, dtype=torch.int32), persistent=False)

    def forward(self, device: torch.device, batch: int = 1) -> Tensor:
        if not self.training:
            return super().forward(device, batch)
        drawn = []
        for rows in self.listed.split(self.counts):
            draws = min(self.t, len(rows))
            chosen = torch.rand(batch, len(rows), device=device).topk(draws).indices
            drawn.append(F.pad(rows[chosen], (0, 0, 0, self.t - draws), value=-1))
        return torch.stack(drawn, 1)


def subset_sizes(config: HcrnConfig, n: int) -> list[int]:
    """Largest first. A unit gives one object for each."""
    k_max = config.k_max if isinstance(config.k_max, int) else n if config.k_max == "n-1" else max(1, n // 2)
    largest = min(k_max, n - 1 if n > 2 else n)
    return [largest] if config.only_k_max or largest < 2 else list(range(largest, 1, -1))


def relation_unit(
    config: HcrnConfig, n: int, form: Form, conditions: int = 1, gated: bool = False
) -> ConditionalRelation:
    """A Conditional Relation Network (CRN) over `n` objects."""
    sizes = subset_sizes(config, n)
    t = min(config.t, max(math.comb(n, size) for size in sizes))
    unit = ConditionalRelation(config.dim, n, sizes=sizes, t=t, form=form, conditions=conditions, gated=gated)
    if config.sampling == "superset":
        unit.sampler = SupersetSampler(n, sizes, t)
    return unit
