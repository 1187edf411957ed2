"""Numbered sentences, as the readers give them and the models take them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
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


def padded(rows: Sequence[Sequence[int]]) -> Tokens:
    """Pads the rows with zeros. An empty one becomes one padding token, so that no length is 0."""
    lengths = [max(1, len(row)) for row in rows]
    ids = np.zeros((len(rows), max(lengths)), np.int64)
    for target, row in zip(ids, rows, strict=True):
        target[: len(row)] = row
    return Tokens(torch.from_numpy(ids), torch.tensor(lengths))


def rounded_up(length: int, multiple: int) -> int:
    """The least multiple that `length` fits in."""
    return -(-length // multiple) * multiple
