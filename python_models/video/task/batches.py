"""Turns video questions into tensors."""

import numpy as np
import torch
from torch import Tensor

from ...core.errors import InputError
from ...core.text import Words
from ...core.tokens import Tokens
from ...data.video import subtitles
from ...data.video.datasets import VideoSplit
from ...data.video.questions import VideoQuestion
from ...features.sentences import SentenceEncoder, count_options, too_long
from ..config import VideoConfig, VideoSchema
from ..inputs import VideoBatch


def _passage(data: VideoSplit, question: VideoQuestion, timestamps: bool) -> Words:
    assert data.subtitles is not None
    words = subtitles.passage(data.subtitles[question.video_name], question.span if timestamps else None)
    return words[: subtitles.MOST_WORDS] if data.cuts_subtitles else words


def too_long_subtitles(data: VideoSplit, config: VideoConfig) -> list[str | None]:
    """For each question whose subtitles the model cannot be given whole, the cause."""
    if data.subtitles is None or data.cuts_subtitles or config.text != "bert":
        return [None] * len(data.questions)
    passages = [_passage(data, question, config.timestamps) for question in data.questions]
    return too_long(passages, config, subtitles.MOST_WORDS, "the text of the subtitles")


class VideoBatcher:
    """Lengths of text are rounded up to a multiple of `pad_to`."""

    def __init__(self, data: VideoSplit, config: VideoConfig, schema: VideoSchema, pad_to: int = 1) -> None:
        for kind, features in data.features.items():
            if features.shape != (expected := getattr(schema, kind)):
                found = f"{list(features.shape)} for a video; the model takes {list(expected)}"
                raise InputError(f"{features.name} has {found}")
        self.data = data
        self.timestamps = config.timestamps
        self.option_count = count_options(data.questions, schema.decoder)
        self.answer_number = {answer: index for index, answer in enumerate(schema.answers)}
        self.sentences = SentenceEncoder(config, schema.words, pad_to)
        self.passages = SentenceEncoder(config, schema.words, pad_to, subtitles.MOST_WORDS)

    def __call__(self, index: np.ndarray) -> tuple[VideoBatch, Tensor]:
        """With each question's option, count or class; -1 for an answer that the model cannot give."""
        asked = [self.data.questions[number] for number in index]
        features = {
            kind: torch.from_numpy(np.stack([read(question) for question in asked], dtype=np.float32))
            for kind, read in self.data.features.items()
        }
        options, option_mask = self.sentences.options(asked, self.option_count)
        batch = VideoBatch(
            question=self.sentences(question.words for question in asked),
            options=options,
            appearance=features.get("appearance"),
            motion=features.get("motion"),
            subtitles=self._subtitles(asked),
            option_mask=option_mask,
        )
        return batch, torch.tensor([self._target(question) for question in asked])

    def _subtitles(self, asked: list[VideoQuestion]) -> Tokens | None:
        if self.data.subtitles is None:
            return None
        return self.passages(_passage(self.data, question, self.timestamps) for question in asked)

    def _target(self, question: VideoQuestion) -> int:
        if isinstance(question.answer, int):
            return question.answer
        return self.answer_number.get(question.answer or "", -1)
