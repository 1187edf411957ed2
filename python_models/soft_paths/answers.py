"""Distributions over answers, which every head and baseline produces."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..data.graph.schema import Schema
from .batches import Targets
from .config import SoftPathConfig


class Prediction(NamedTuple):
    """`words` and `places` together sum to one at most."""

    words: Tensor  # [B, answers], or [B, options] in multiple choice
    places: Tensor  # [B, P], with P = 0 for a model that does not point
    points: Tensor  # [B, P, 2], where the places are; padding is far away

    def likelihood(self, targets: Targets) -> Tensor:
        """Of the right word, or of the places nearest to the right point."""
        known = targets.answer >= 0
        chance = F.pad(self.words, (0, 1)).gather(1, targets.answer.clamp(min=0)[:, None])[:, 0] * known
        if not self.places.shape[1]:
            return chance
        distance = (self.points - targets.point[:, None]).norm(dim=-1)  # NaN for a word
        return chance + (self.places * (distance <= distance.amin(1, keepdim=True))).sum(1)

    def best(self) -> tuple[Targets, Tensor]:
        """The likeliest answer and its probability. Places at one point count together."""
        together = (self.points[:, :, None] == self.points[:, None]).all(-1).to(self.places.dtype)
        places = (together @ self.places[..., None])[..., 0]
        chance, index = torch.cat([self.words, places], 1).max(1)
        points = F.pad(self.points, (0, 0, self.words.shape[1], 0), value=torch.nan)
        point = points[torch.arange(len(index), device=index.device), index]
        return Targets(torch.where(index < self.words.shape[1], index, -1), point), chance


def node_points(positions: Tensor, mask: Tensor) -> Tensor:
    return positions.masked_fill(~mask[..., None], 1e9)


class AnswerWords(nn.Module):
    """Places truths, counts and attribute values among the dataset's answers."""

    def __init__(self, config: SoftPathConfig, schema: Schema) -> None:
        super().__init__()
        self.names = list(schema.answers)
        counts = [int(name) for name in self.names if name.isdecimal() and len(name) < 4]
        self.largest_count = max(counts, default=0)
        if "count" in config.heads:
            self.names.append(f"more than {self.largest_count}")
        number = {name: index for index, name in enumerate(self.names)}
        truths = ("true", "false") if "true" in number or "false" in number else ("yes", "no")
        counted = [*map(str, range(self.largest_count + 1)), f"more than {self.largest_count}"]
        values = [value.partition("=")[2] for value in schema.values]
        for kind, words in (("truths", truths), ("counts", counted), ("values", values)):
            # A word that is never an answer goes to an extra column, which is dropped.
            columns = torch.tensor([number.get(word, len(number)) for word in words], dtype=torch.long)
            self.register_buffer(kind, columns, persistent=False)

    def place(self, kind: str, chances: Tensor) -> Tensor:
        out = chances.new_zeros(len(chances), len(self.names) + 1)
        return out.index_add(1, self.get_buffer(kind), chances)[:, :-1]
