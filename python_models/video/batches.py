"""Turns video questions into tensors."""

import importlib
from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor

from ..data.text import Words
from ..data.video import subtitles
from ..data.video.datasets import VideoSplit
from ..data.vocabulary import Tokens, WordNumbers
from ..errors import InputError
from .config import VideoConfig, VideoSchema
from .inputs import VideoBatch

_MOST_PIECES = 120, subtitles.MOST_WORDS  # of a question or option, and a passage: within BERT's 512


class VideoBatcher:
    def __init__(self, data: VideoSplit, config: VideoConfig, schema: VideoSchema) -> None:
        for kind, features in data.features.items():
            if features.shape != (expected := getattr(schema, kind)):
                found = f"{list(features.shape)} for a video; the model takes {list(expected)}"
                raise InputError(f"{features.name} has {found}")
        self.data, self.timestamps = data, config.timestamps
        self.answer_number = {answer: index for index, answer in enumerate(schema.answers)}
        self.encoders: list[Callable[[Iterable[Words]], Tokens]] = [WordNumbers(schema.words)] * 2
        if config.text == "bert":
            pieces = importlib.import_module("python_models.layers.bert").WordPieces  # slow to import
            self.encoders = [pieces(config.bert, most) for most in _MOST_PIECES]

    def __call__(self, index: np.ndarray) -> tuple[VideoBatch, Tensor]:
        """With each question's option, count or class; -1 for an answer that the model cannot give."""
        asked, (sentences, passages) = [self.data.questions[i] for i in index], self.encoders
        features = {
            kind: torch.from_numpy(np.stack([read(q) for q in asked], dtype=np.float32))
            for kind, read in self.data.features.items()
        }
        options = (
            sentences(o for q in asked for o in q.options).grouped(len(asked), -1)
            if asked[0].options
            else None
        )
        heard = None
        if (cues := self.data.subtitles) is not None:
            heard = passages(
                subtitles.passage(cues[q.video_name], q.span if self.timestamps else None) for q in asked
            )
        targets = [
            q.answer if isinstance(q.answer, int) else self.answer_number.get(q.answer or "", -1)
            for q in asked
        ]
        return VideoBatch(
            sentences(q.words for q in asked), options, **features, subtitles=heard
        ), torch.tensor(targets)
