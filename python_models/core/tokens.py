"""Numbered sentences, as the readers give them and the models take them."""

from typing import NamedTuple

import torch
from torch import Tensor


class Tokens(NamedTuple):
    """Sentences as the numbers of their words."""

    ids: Tensor  # [..., S], padded with zeros
    lengths: Tensor  # [...], each one at least

    @property
    def mask(self) -> Tensor:
        return torch.arange(self.ids.shape[-1], device=self.ids.device) < self.lengths[..., None]

    def grouped(self, *shape: int) -> "Tokens":
        """The same sentences, with these leading axes."""
        return Tokens(self.ids.reshape(*shape, self.ids.shape[-1]), self.lengths.reshape(shape))
