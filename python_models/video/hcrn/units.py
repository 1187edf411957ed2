"""CRN units with the subset sizes and sampling that a configuration asks for."""

import itertools
import math

import torch
import torch.nn.functional as F
from torch import nn

from vrkernels.nn import ConditionalRelation, SubsetSampler

from ...errors import InputError
from ..config import Form, HcrnConfig

_MOST_LISTED_OBJECTS = 16


class SupersetSampler(SubsetSampler):
    """Picks from a list of all subsets, as TRN does. It is slower, and draws from the same distribution."""

    def __init__(self, n: int, sizes: list[int], t: int) -> None:
        super().__init__(n, sizes, t)
        if n > _MOST_LISTED_OBJECTS:
            raise InputError(
                f"sampling=superset lists the subsets of {_MOST_LISTED_OBJECTS} objects at most, not {n}"
            )
        self.listed = [torch.tensor([*itertools.combinations(range(n), k)], dtype=torch.int32) for k in sizes]

    def forward(self, device: torch.device, batch: int = 1) -> torch.Tensor:
        if not self.training:
            return super().forward(device, batch)
        drawn = [
            rows[torch.rand(batch, len(rows)).topk(min(self.t, len(rows))).indices] for rows in self.listed
        ]
        padded = [
            F.pad(d, (0, max(self.sizes) - d.shape[2], 0, self.t - d.shape[1]), value=-1) for d in drawn
        ]
        return torch.stack(padded, 1).to(device)


def subset_sizes(config: HcrnConfig, n: int) -> list[int]:
    """Largest first. A unit gives one object for each."""
    k_max = config.k_max if isinstance(config.k_max, int) else n if config.k_max == "n-1" else max(1, n // 2)
    largest = min(k_max, n - 1 if n > 2 else n)
    return [largest] if config.only_k_max or largest < 2 else list(range(largest, 1, -1))


def relation_unit(
    config: HcrnConfig, n: int, form: Form, conditions: int = 1, gated: bool = False
) -> nn.Module:
    sizes = subset_sizes(config, n)
    t = min(config.t, max(math.comb(n, size) for size in sizes))
    unit = ConditionalRelation(config.dim, n, sizes=sizes, t=t, form=form, conditions=conditions, gated=gated)
    if config.sampling == "superset":
        unit.sampler = SupersetSampler(n, sizes, t)
    return unit
