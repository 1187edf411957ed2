"""The image model: a text encoder, visual objects, a backbone that reasons over both, and a classifier."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vrkernels.nn.init import linear
from vrkernels.ops.masking import keep_rows

from ..features.text_encoders import text_encoder
from ..layers.dense import classifier, offered_only
from ..layers.habits import Device, WholeModel
from ..layers.mac import Reasoning
from ..layers.text import Text
from .backbones import build_backbone
from .gap import EntitiesToWords, divergence
from .inputs import ImageBatch, ImageTargets
from .tree_lstm import TreeLstm

if TYPE_CHECKING:
    from .config import ImageConfig, ImageSchema


class ImageOutput(NamedTuple):
    """The attention is the mean over all steps, and has gradients."""

    logits: Tensor  # [B, answers], or [B, options]
    word_attention: Tensor  # [B, S]
    object_attention: Tensor  # [B, N]
    reasoning: Reasoning  # step by step; with a tree, its "words" are the tree's nodes


class GridStem(nn.Module):
    """MAC's input unit: two 3 by 3 convolutions over a feature map, whose cells come row by row."""

    def __init__(self, channels: int, dim: int, side: int, dropout: float) -> None:
        super().__init__()
        self.side = side
        self.layers = nn.Sequential(
            nn.Dropout(dropout),
            nn.Conv2d(channels, dim, 3, padding=1),
            nn.ELU(),
            nn.Dropout(dropout),
            nn.Conv2d(dim, dim, 3, padding=1),
            nn.ELU(),
        )

    def forward(self, batch: ImageBatch) -> Tensor:
        maps = batch.features.mT.unflatten(2, (self.side, self.side))
        return self.layers(maps).flatten(2).mT


class VisualObjects(nn.Module):
    """Joins each region's features with its box, giving `[B, N, dim]`."""

    def __init__(self, channels: int, dim: int, boxes: bool) -> None:
        super().__init__()
        self.appearance = linear(channels, dim)
        self.place = linear(7, dim) if boxes else None  # from the numbers of Eq. 6.2
        self.join = linear(dim * (1 + boxes), dim)

    def forward(self, batch: ImageBatch) -> Tensor:
        parts = [self.appearance(keep_rows(batch.features, batch.mask))]
        if self.place is not None:
            parts.append(self.place(keep_rows(batch.boxes, batch.mask)))
        return F.elu(self.join(F.elu(torch.cat(parts, -1))))


class ImageModel(WholeModel):
    """LOGNet, MAC or UpDn, with any variant of GAP around it."""

    def __init__(
        self,
        config: ImageConfig,
        schema: ImageSchema,
        *,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.config = config
        self.schema = schema
        dim = config.dim
        sees = not config.question_only
        chooses = schema.decoder == "choice"

        self.text: Any = text_encoder(config, len(schema.words))
        self.objects: nn.Module | None = None
        if sees and config.grid:
            self.objects = GridStem(schema.channels, dim, schema.grid_side, config.dropout)
        elif sees:
            self.objects = VisualObjects(schema.channels, dim, config.boxes)
        self.backbone = build_backbone(config) if sees else None
        self.question = linear(dim, dim)
        outputs = dim if chooses else len(schema.answers)
        self.classifier = classifier(
            dim * (1 + sees), dim, outputs, config.dropout, normalize=config.batch_norm
        )
        self.option = linear(dim, dim) if chooses else None
        self.tree = TreeLstm(dim) if config.uses_tree else None
        self.to_words = EntitiesToWords(dim) if config.uses_tree else None
        self.to(device=device, dtype=dtype)

    def forward(self, batch: ImageBatch) -> ImageOutput:
        """Scores each answer, or each option, and gives the attention behind the scores."""
        if self.tree is not None and batch.forest is None:
            raise ValueError(f"gap={self.config.gap} needs the questions' parses, as batch.forest")
        if self.option is not None and batch.options is None:
            raise ValueError("this model chooses among options, as batch.options")
        # torch.compile cannot trace an LSTM, so all text is read first, and the rest is one graph.
        text = self.text(batch.question)
        options = None if self.option is None else self.text(batch.options)

        entities = text if self.tree is None else self.tree(text.words, batch.forest)
        reasoning, on_words, on_objects = self._reason(batch, text, entities)
        logits = self.classifier(F.elu(torch.cat([reasoning.memory, self.question(entities.summary)], -1)))
        if self.option is not None and options is not None:
            # The classifier has described the answer, and each option scores by its likeness to that.
            likeness = (self.option(options.summary) @ logits[..., None])[..., 0] / self.config.dim**0.5
            logits = offered_only(likeness, batch.option_mask)
        return ImageOutput(logits, on_words, on_objects, reasoning)

    def _reason(self, batch: ImageBatch, text: Text, entities: Text) -> tuple[Reasoning, Tensor, Tensor]:
        """With the mean attention on the words and on the objects. On the question alone, all are empty."""
        if self.objects is None or self.backbone is None:
            nothing = text.summary[:, :0]
            return Reasoning(nothing, nothing[:, None], nothing[:, None]), nothing, nothing
        objects = self.objects(batch)
        reasoning = self.backbone(entities, objects, batch.mask)
        on_words = reasoning.word_attention.mean(1)
        on_objects = reasoning.object_attention.mean(1)
        if self.to_words is not None and batch.forest is not None:
            seen = (on_objects[:, None] @ objects)[:, 0]
            on_words = self.to_words(on_words, entities.words, batch.forest.spans, text.words, seen)
        return reasoning, on_words, on_objects

    def loss(self, out: ImageOutput, targets: ImageTargets) -> Tensor:
        """Eq. 7.19, as the batch's mean. Priors enter here alone, so answering needs none."""
        logits = out.logits.float()
        answers = targets.answers
        if answers.dim() == 2:  # VQA's scores, of which several may be right
            loss = F.binary_cross_entropy_with_logits(logits, answers, reduction="sum") / len(answers)
        else:
            loss = F.cross_entropy(logits, answers, ignore_index=-1, reduction="sum") / len(answers)
        pairs = (targets.word_prior, out.word_attention), (targets.object_prior, out.object_attention)
        for weight, (prior, attention) in zip(self.config.prior_weights, pairs, strict=True):
            if weight and prior is not None:
                loss = loss + weight * divergence(prior, attention)
        return loss
