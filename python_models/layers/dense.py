"""Small dense layers."""

import torch
from torch import Tensor, nn

from vrkernels.nn.init import linear, reset_weights, xavier, zeros
from vrkernels.ops.modulated import modulated


class Modulated(nn.Module):
    """`W [x; x * c₁; x * c₂...] + b`: a layer on `x` and its products with the conditions."""

    def __init__(self, dim: int, conditions: int) -> None:
        super().__init__()
        self.weight = xavier(dim, (1 + conditions) * dim)
        self.bias = zeros(dim)

    def reset_parameters(self) -> None:
        reset_weights(self.weight)
        nn.init.zeros_(self.bias)

    def forward(self, x: Tensor, *conditions: Tensor) -> Tensor:
        """`x [..., rows, dim]` and conditions `[..., dim]`, whose leading axes broadcast."""
        return modulated(x, conditions, self.weight, self.bias)


def offered_only(scores: Tensor, option_mask: Tensor | None) -> Tensor:
    """An option that only pads the batch can be neither chosen nor learned from."""
    return scores if option_mask is None else scores.masked_fill(~option_mask, torch.finfo(scores.dtype).min)


def classifier(
    inputs: int, dim: int, outputs: int, dropout: float, *, deep: bool = False, normalize: bool = False
) -> nn.Sequential:
    """Two layers with an ELU between them; `normalize` adds a batch norm, and `deep` a third layer.

    With `normalize` alone, the layers are numbered as in the authors' releases, whose weights then load.
    """
    middle = [nn.BatchNorm1d(dim)] if normalize else []
    deeper = [linear(dim, dim), nn.ELU()] if deep else []
    first = nn.Dropout(dropout), linear(inputs, dim), nn.ELU()
    return nn.Sequential(*first, *middle, *deeper, nn.Dropout(dropout), linear(dim, outputs))
