"""The open-ended, multiple-choice and count decoders, with their losses."""

import importlib
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vrkernels.nn.init import linear

from ..data.video.questions import COUNT_RANGE
from ..layers.dense import classifier
from ..layers.text import LstmText
from .config import VideoConfig, VideoSchema


def text_encoder(config: VideoConfig, schema: VideoSchema, squash: bool = False) -> nn.Module:
    if config.text == "bert":
        bert = importlib.import_module("python_models.layers.bert")  # slow to import
        return bert.BertText(config.bert, config.dim)
    return LstmText(len(schema.words), config.word_dim, config.dim, config.dropout, squash)


class AnswerDecoder(nn.Module):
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
        self.kind, self.choice_loss, dim = schema.decoder, config.choice_loss, config.dim
        self.question = linear(dim, dim)
        self.option = linear(dim, dim) if self.kind == "choice" else None
        inputs = dim * (findings + 1 + (self.kind == "choice"))
        outputs = len(schema.answers) if self.kind == "open" else 1
        self.mlp = classifier(inputs, dim, outputs, config.dropout, deep=deep, normalize=normalize)

    def forward(self, findings: Sequence[Tensor], question: Tensor, options: Tensor | None) -> Tensor:
        """Each input is `[B, 1 or options, dim]`. Gives `[B, answers]`, `[B, options]` or counts `[B, 1]`."""
        parts = [*findings[:1], self.question(question), *findings[1:]]  # the release's order
        parts += [] if self.option is None else [self.option(options)]
        joined = torch.cat(torch.broadcast_tensors(*parts), -1)
        return self.mlp(joined.flatten(0, 1)).view(joined.shape[0], -1)

    def loss(self, scores: Tensor, targets: Tensor) -> Tensor:
        scores = scores.float()
        if self.kind == "count":
            return F.mse_loss(scores[:, 0], targets.float())
        if self.kind == "choice" and self.choice_loss == "hinge":
            # The right option's own term is always one.
            return ((1 + scores - scores.gather(1, targets[:, None])).relu().sum(1) - 1).mean()
        return F.cross_entropy(scores, targets, ignore_index=-1, reduction="sum") / len(targets)

    def best(self, scores: Tensor) -> Tensor:
        """A class, an option or a count."""
        return scores[:, 0].round().clamp(*COUNT_RANGE).long() if self.kind == "count" else scores.argmax(1)
