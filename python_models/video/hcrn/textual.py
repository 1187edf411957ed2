"""The textual stream: a CRN among overlapping segments of the subtitles."""

import torch
from torch import Tensor, nn

from ...layers.dense import Modulated
from ...layers.text import Text
from ..config import HcrnConfig
from .units import relation_unit


def segment_places(lengths: Tensor, longest: int, segments: int) -> tuple[Tensor, Tensor]:
    """Where each passage's equal segments lie, `[B, segments, T]`, and their own length `[B]`.

    Segments overlap by about half and cover the passage. `T` fits a passage of `longest` words.
    """
    size = (2 * lengths + segments) // (segments + 1)
    starts = torch.arange(segments, device=lengths.device) * (lengths - size)[:, None] // (segments - 1)
    offsets = torch.arange((2 * longest + segments) // (segments + 1), device=lengths.device)
    return (starts[..., None] + offsets).clamp(max=longest - 1), size


def _maximum(rows: Tensor, mask: Tensor) -> Tensor:
    return rows.masked_fill(~mask[..., None], -torch.inf).amax(-2)


class TextualStream(nn.Module):
    def __init__(self, config: HcrnConfig, queries: int) -> None:
        super().__init__()
        self.select_segments = Modulated(config.dim, queries) if config.preselect else None
        self.select_passage = Modulated(config.dim, queries) if config.preselect else None
        self.relation = relation_unit(config, config.segments, config.subtitle_form)

    def forward(self, passage: Text, segments: Tensor, real: Tensor, *queries: Tensor) -> Tensor:
        """Gives `[B, A, dim]`. The second axis of every input is 1, or A for the options.

        Args:
            passage: words `[B, A, S, dim]`.
            segments: `[B, A, segments, T, dim]`, of whose rows `real [B, T]` are not padding.
            queries: the question and the options, `[B, A, dim]`.
        """
        words = passage.words
        if self.select_segments is not None and self.select_passage is not None:  # Eqs. 5.17 and 5.18
            words = self.select_passage(words, *queries)
            segments = self.select_segments(segments, *(query[:, :, None] for query in queries))
        condition = _maximum(words, passage.mask).flatten(0, 1)[:, None]
        related = self.relation(segments.flatten(0, 1), condition).amax(1).unflatten(0, words.shape[:2])
        return _maximum(related, real[:, None])
