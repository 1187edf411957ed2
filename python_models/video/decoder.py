"""The open-ended, multiple-choice and count decoders."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from vrkernels.nn.init import linear

from ..layers.dense import classifier, offered_only

if TYPE_CHECKING:
    from .config import VideoConfig, VideoSchema


class AnswerDecoder(nn.Module):
    """Scores answers from the question and from `findings` vectors, each what a stream found."""

    def __init__(
        self,
        config: VideoConfig,
        schema: VideoSchema,
        findings: int,
        *,
        deep: bool = False,
        normalize: bool = False,
    ) -> None:
        super().__init__()
        self.kind = schema.decoder
        dim = config.dim
        self.question = linear(dim, dim)
        self.option = linear(dim, dim) if self.kind == "choice" else None
        inputs = dim * (findings + 1 + (self.kind == "choice"))
        outputs = len(schema.answers) if self.kind == "open" else 1
        self.mlp = classifier(inputs, dim, outputs, config.dropout, deep=deep, normalize=normalize)

    def forward(
        self,
        findings: Sequence[Tensor],
        question: Tensor,
        options: Tensor | None,
        option_mask: Tensor | None = None,
    ) -> Tensor:
        """Each input is `[B, 1 or options, dim]`. Gives `[B, answers]`, `[B, options]` or counts `[B, 1]`."""
        parts = [*findings[:1], self.question(question), *findings[1:]]  # the release's order
        if self.option is not None:
            parts.append(self.option(options))
        joined = torch.cat(torch.broadcast_tensors(*parts), -1)
        return offered_only(self.mlp(joined.flatten(0, 1)).view(joined.shape[0], -1), option_mask)
