"""Turns image questions into tensors."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..data.image.datasets import ImageSplit
from ..data.image.questions import ImageQuestion
from ..data.image.regions import box_numbers
from ..data.vocabulary import WordNumbers
from ..errors import InputError
from .config import ImageConfig, ImageSchema
from .inputs import ImageBatch, ImageTargets
from .metrics import soft_score
from .tree_lstm import Forest


def _stacked(rows: Sequence[np.ndarray], length: int) -> np.ndarray:
    out = np.zeros((len(rows), length, *rows[0].shape[1:]), np.float32)
    for target, row in zip(out, rows, strict=True):
        target[: len(row)] = row
    return out


class ImageBatcher:
    def __init__(self, data: ImageSplit, config: ImageConfig, schema: ImageSchema) -> None:
        self.data, self.config, self.channels = data, config, schema.channels
        self.encode, self.answer_number = (
            WordNumbers(schema.words),
            {a: i for i, a in enumerate(schema.answers)},
        )
        self(np.arange(1))  # so that features of the wrong width are refused at once

    def __call__(self, index: np.ndarray) -> tuple[ImageBatch, ImageTargets]:
        data, asked = self.data, [self.data.questions[i] for i in index]
        regions = [data.regions(question.image) for question in asked]
        for question, own in zip(asked, regions, strict=True):
            if (width := own.features.shape[1]) != self.channels:
                found = f"{width} features a region; the model takes {self.channels}"
                raise InputError(f"{data.regions.name}: image {question.image} has {found}")
        counts = [own.real if self.config.mask_padding else len(own.boxes) for own in regions]
        N, tokens = max(1, *counts), self.encode(question.words for question in asked)
        features = _stacked([own.features[:n] for own, n in zip(regions, counts, strict=True)], N)
        boxes = box_numbers(_stacked([own.boxes[:n] for own, n in zip(regions, counts, strict=True)], N))
        mask, S = torch.arange(N) < torch.tensor(counts)[:, None], tokens.ids.shape[1]
        forest = Forest.of([data.trees[i] for i in index], S) if data.trees else None
        batch = ImageBatch(tokens, torch.from_numpy(features), torch.from_numpy(boxes), mask, forest)
        if data.priors is None:
            return batch, ImageTargets(self._answers(asked))
        words, objects = zip(*(data.priors[i] for i in index), strict=True)
        priors = torch.from_numpy(_stacked(words, S)), torch.from_numpy(_stacked(objects, N))
        return batch, ImageTargets(self._answers(asked), *priors)

    def _answers(self, asked: list[ImageQuestion]) -> Tensor:
        if not asked[0].votes:
            return torch.tensor([self.answer_number.get(question.answer or "", -1) for question in asked])
        scores = np.zeros((len(asked), len(self.answer_number)), np.float32)
        for row, question in zip(scores, asked, strict=True):
            for answer, votes in Counter(question.votes).items():
                if answer in self.answer_number:
                    row[self.answer_number[answer]] = soft_score(votes, len(question.votes))
        return torch.from_numpy(scores)
