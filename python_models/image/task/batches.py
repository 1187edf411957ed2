"""Turns image questions into tensors."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ...core.errors import InputError
from ...core.tokens import rounded_up
from ...data.image.datasets import ImageSplit
from ...data.image.questions import ImageQuestion
from ...data.image.regions import Regions, box_numbers
from ...features.sentences import SentenceEncoder, count_options
from ..config import ImageConfig, ImageSchema
from ..inputs import ImageBatch, ImageTargets
from ..tree_lstm import Forest
from .metrics import soft_score

NO_REGIONS = Regions(np.zeros((0, 0), np.float32), np.zeros((0, 4), np.float32), 0)


def _stacked(rows: Sequence[np.ndarray], length: int) -> np.ndarray:
    """Each padded with zeros to `length`."""
    out = np.zeros((len(rows), length, *rows[0].shape[1:]), np.float32)
    for target, row in zip(out, rows, strict=True):
        target[: len(row)] = row
    return out


def grid_side(regions: Regions) -> int:
    """The side of the square grid whose cells the regions are, row by row; 0 if they are not."""
    side = math.isqrt(len(regions.boxes))
    if not side or side * side != len(regions.boxes):
        return 0
    row, column = np.divmod(np.arange(side * side), side)
    cells = np.stack([column, row, column + 1, row + 1], 1) / side
    return side if np.allclose(regions.boxes, cells, atol=1e-3) else 0


class ImageBatcher:
    """The numbers of words and of regions are rounded up to a multiple of `pad_to`."""

    def __init__(self, data: ImageSplit, config: ImageConfig, schema: ImageSchema, pad_to: int = 1) -> None:
        self.data = data
        self.config = config
        self.schema = schema
        self.region_multiple = 1 if config.grid else pad_to
        self.option_count = count_options(data.questions, schema.decoder)
        self.answer_number = {answer: index for index, answer in enumerate(schema.answers)}
        self.sentences = SentenceEncoder(config, schema.words, pad_to)
        self._regions(data.questions[0].image)  # so that features of the wrong shape are refused at once

    def __call__(self, index: np.ndarray) -> tuple[ImageBatch, ImageTargets]:
        data = self.data
        asked = [data.questions[number] for number in index]
        tokens = self.sentences(question.words for question in asked)
        regions = [self._regions(question.image) for question in asked]
        counts = [len(own.boxes) for own in regions]
        word_slots = tokens.ids.shape[1]
        region_slots = rounded_up(max(1, *counts), self.region_multiple)
        options, option_mask = self.sentences.options(asked, self.option_count)
        batch = ImageBatch(
            question=tokens,
            features=torch.from_numpy(_stacked([own.features for own in regions], region_slots)),
            boxes=torch.from_numpy(box_numbers(_stacked([own.boxes for own in regions], region_slots))),
            mask=torch.arange(region_slots) < torch.tensor(counts)[:, None],
            forest=Forest.of([data.trees[number] for number in index], word_slots) if data.trees else None,
            options=options,
            option_mask=option_mask,
        )
        if data.priors is None:
            return batch, ImageTargets(self._answers(asked))
        words, objects = zip(*(data.priors[number] for number in index), strict=True)
        # A prior is over whole words, and BERT attends to pieces of them.
        word_prior = torch.from_numpy(_stacked(words, word_slots)) if self.config.text == "lstm" else None
        object_prior = torch.from_numpy(_stacked(objects, region_slots))
        return batch, ImageTargets(self._answers(asked), word_prior, object_prior)

    def _regions(self, image: str) -> Regions:
        """Those that the model attends to."""
        if self.config.question_only:
            return NO_REGIONS
        regions = self.data.regions(image)
        where = f"{self.data.regions.name}: image {image}"
        if (width := regions.features.shape[1]) != self.schema.channels:
            raise InputError(f"{where} has {width} features a region; the model takes {self.schema.channels}")
        if self.config.grid and grid_side(regions) != (side := self.schema.grid_side):
            raise InputError(f"{where} is not the grid of {side} by {side} cells that the model takes")
        if not self.config.mask_padding:
            return regions
        return Regions(regions.features[: regions.real], regions.boxes[: regions.real], regions.real)

    def _answers(self, asked: list[ImageQuestion]) -> Tensor:
        if self.option_count:
            return torch.tensor([-1 if question.answer is None else question.answer for question in asked])
        if not asked[0].votes:
            return torch.tensor([self.answer_number.get(str(question.answer), -1) for question in asked])
        scores = np.zeros((len(asked), len(self.answer_number)), np.float32)
        for row, question in zip(scores, asked, strict=True):
            for answer, votes in Counter(question.votes).items():
                if answer in self.answer_number:
                    row[self.answer_number[answer]] = soft_score(votes, len(question.votes))
        return torch.from_numpy(scores)
