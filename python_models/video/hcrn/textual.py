"""The textual stream: a CRN among overlapping segments of the subtitles."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor, nn

from ...layers.dense import Modulated
from ...layers.text import Text
from .units import relation_unit

if TYPE_CHECKING:
    from ..config import HcrnConfig


class Segments(NamedTuple):
    """Overlapping stretches of each passage of subtitles, encoded."""

    words: Tensor  # [B, 1 or A, segments, T, dim]
    mask: Tensor  # [B, T]; a passage's segments are equally long


def segment_places(lengths: Tensor, longest: int, segments: int) -> tuple[Tensor, Tensor]:
    """Where each passage's equal segments lie, `[B, segments, T]`, and their own length `[B]`.

    Segments overlap by about half and cover the passage. `T` fits a passage of `longest` words.
    """
    size = (2 * lengths + segments) // (segments + 1)
    starts = torch.arange(segments, device=lengths.device) * (lengths - size)[:, None] // (segments - 1)
    offsets = torch.arange((2 * longest + segments) // (segments + 1), device=lengths.device)
    return (starts[..., None] + offsets).clamp(max=longest - 1), size


def masked_maximum(rows: Tensor, mask: Tensor) -> Tensor:
    """Over the real rows of `[..., rows, dim]`."""
    return rows.masked_fill(~mask[..., None], -torch.inf).amax(-2)


class TextualStream(nn.Module):
    """Sums up the subtitles under `queries` conditions: the question, and perhaps an option."""

    def __init__(self, config: HcrnConfig, queries: int) -> None:
        super().__init__()
        self.select_segments = Modulated(config.dim, queries) if config.preselect else None
        self.select_passage = Modulated(config.dim, queries) if config.preselect else None
        self.relation = relation_unit(config, config.segments, config.subtitle_form)

    def forward(self, passage: Text, segments: Segments, *queries: Tensor) -> Tensor:
        """Gives `[B, A, dim]`. The second axis of every input is 1, or A for the options.

        The passage's words are `[B, A, S, dim]`, and the question and the options `[B, A, dim]`.
        """
        words = passage.words
        objects = segments.words
        if self.select_segments is not None and self.select_passage is not None:  # Eqs. 5.17 and 5.18
            words = self.select_passage(words, *queries)
            objects = self.select_segments(objects, *(query[:, :, None] for query in queries))
        condition = masked_maximum(words, passage.mask).flatten(0, 1)[:, None]
        related = self.relation(objects.flatten(0, 1), condition).amax(1).unflatten(0, words.shape[:2])
        return masked_maximum(related, segments.mask[:, None])
