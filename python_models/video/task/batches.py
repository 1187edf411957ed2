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

_MOST_SUBTITLE_PIECES = 256  # with a question and an option, they fit BERT's 512


def _passage(data: VideoSplit, question: VideoQuestion, config: VideoConfig) -> Words:
    assert data.subtitles is not None
    span = question.span if config.timestamps else None
    words = subtitles.passage(data.subtitles[question.video_name], span)
    return words if config.subtitle_words == "all" else words[: config.subtitle_words]


def _most_pieces(config: VideoConfig) -> int:
    if config.subtitle_words == "all":
        return _MOST_SUBTITLE_PIECES
    return min(config.subtitle_words, _MOST_SUBTITLE_PIECES)


def too_long_subtitles(data: VideoSplit, config: VideoConfig) -> list[str | None]:
    """For each question whose subtitles the model cannot be given whole, the cause."""
    is_cut_as_asked = _most_pieces(config) == config.subtitle_words
    if data.subtitles is None or is_cut_as_asked or config.text != "bert":
        return [None] * len(data.questions)
    passages = [_passage(data, question, config) for question in data.questions]
    return too_long(passages, config, _MOST_SUBTITLE_PIECES, "the text of the subtitles")


class VideoBatcher:
    """Lengths of text are rounded up to a multiple of `pad_to`."""

    def __init__(self, data: VideoSplit, config: VideoConfig, schema: VideoSchema, pad_to: int = 1) -> None:
        for kind, features in data.features.items():
            if features.shape != (expected := getattr(schema, kind)):
                found = f"{list(features.shape)} for a video; the model takes {list(expected)}"
                raise InputError(f"{features.name} has {found}")
        self.data = data
        self.config = config
        self.option_count = count_options(data.questions, schema.decoder)
        self.answer_number = {answer: index for index, answer in enumerate(schema.answers)}
        self.sentences = SentenceEncoder(config, schema.words, pad_to)
        self.passages = SentenceEncoder(config, schema.words, pad_to, _most_pieces(config))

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
        return self.passages(_passage(self.data, question, self.config) for question in asked)

    def _target(self, question: VideoQuestion) -> int:
        if isinstance(question.answer, int):
            return question.answer
        return self.answer_number.get(question.answer or "", -1)
