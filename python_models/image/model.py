from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vrkernels.nn.init import linear
from vrkernels.ops.masking import keep_rows

from ..layers.dense import classifier
from ..layers.mac import Reasoning
from ..layers.text import LstmText
from .backbones import build_backbone
from .batches import ImageBatch, ImageTargets
from .config import ImageConfig, ImageSchema
from .gap import EntitiesToWords, divergence
from .tree_lstm import TreeLstm


class ImageOutput(NamedTuple):
    """The attention is the mean over all steps, and has gradients."""

    logits: Tensor  # [B, answers]
    word_attention: Tensor  # [B, S]
    object_attention: Tensor  # [B, N]
    reasoning: Reasoning  # step by step; with a tree, its "words" are the tree's nodes


class VisualObjects(nn.Module):
    def __init__(self, channels: int, dim: int, boxes: bool) -> None:
        super().__init__()
        self.appearance, self.place = linear(channels, dim), linear(7, dim) if boxes else None
        self.join = linear(dim * (1 + boxes), dim)

    def forward(self, batch: ImageBatch) -> Tensor:
        parts = [self.appearance(keep_rows(batch.features, batch.mask))]
        parts += [] if self.place is None else [self.place(keep_rows(batch.boxes, batch.mask))]
        return F.elu(self.join(F.elu(torch.cat(parts, -1))))


class ImageModel(nn.Module):
    """LOGNet, MAC or UpDn, with any variant of GAP around it."""

    def __init__(self, config: ImageConfig, schema: ImageSchema) -> None:
        super().__init__()
        self.config, self.schema, dim = config, schema, config.dim
        self.text = LstmText(len(schema.words), config.word_dim, dim, config.dropout)
        self.objects = VisualObjects(schema.channels, dim, config.boxes)
        self.backbone, self.question = build_backbone(config), linear(dim, dim)
        self.classifier = classifier(
            2 * dim, dim, len(schema.answers), config.dropout, normalize=config.batch_norm
        )
        self.tree = TreeLstm(dim) if config.uses_tree else None
        self.to_words = EntitiesToWords(dim) if config.uses_tree else None

    def forward(self, batch: ImageBatch) -> ImageOutput:
        text, objects = self.text(batch.question), self.objects(batch)
        if self.tree is not None and batch.forest is None:
            raise ValueError(f"gap={self.config.gap} needs the questions' parses, as batch.forest")
        entities = text if self.tree is None else self.tree(text.words, batch.forest)
        reasoning = self.backbone(entities, objects, batch.mask)
        on_words, on_objects = reasoning.word_attention.mean(1), reasoning.object_attention.mean(1)
        if self.to_words is not None and batch.forest is not None:
            seen = (on_objects[:, None] @ objects)[:, 0]
            on_words = self.to_words(on_words, entities.words, batch.forest.spans, text.words, seen)
        logits = self.classifier(F.elu(torch.cat([reasoning.memory, self.question(entities.summary)], -1)))
        return ImageOutput(logits, on_words, on_objects, reasoning)

    def loss(self, out: ImageOutput, targets: ImageTargets) -> Tensor:
        """Eq. 7.19, as the batch's mean. Priors enter here alone, so answering needs none."""
        logits, answers = out.logits.float(), targets.answers
        if answers.dim() == 2:
            loss = F.binary_cross_entropy_with_logits(logits, answers, reduction="sum") / len(answers)
        else:
            loss = F.cross_entropy(logits, answers, ignore_index=-1, reduction="sum") / len(answers)
        pairs = (targets.word_prior, out.word_attention), (targets.object_prior, out.object_attention)
        for weight, (prior, attention) in zip(self.config.prior_weights, pairs, strict=True):
            if weight and prior is not None:
                loss = loss + weight * divergence(prior, attention)
        return loss
