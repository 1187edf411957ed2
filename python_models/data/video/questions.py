"""What the video readers produce."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from ...core.answers import Decoder
from ...core.errors import InputError
from ...core.text import Words

COUNT_RANGE = 1, 10  # TGIF-QA scores labels and predictions within it


class VideoQuestion(NamedTuple):
    """One question about a video, from any dataset."""

    id: str
    video: str  # its id in the authors' feature files
    video_name: str  # its file's name without the ending, which `vrzoo extract` records
    words: Words
    answer: str | int | None  # a word, an option's number or a count
    options: tuple[Words, ...] = ()
    group: str = "all"  # for reports only
    span: tuple[float, float] | None = None  # in seconds

    @property
    def medium(self) -> str:
        return self.video

    @property
    def groups(self) -> tuple[str, ...]:
        return (self.group,)

    @property
    def majority_kind(self) -> str:
        return self.group


class Questions(NamedTuple):
    """What a reader gives for a split."""

    asked: list[VideoQuestion]
    word_vectors: dict[str, np.ndarray] | None = None  # where the question file has them


def decoder_of(question: VideoQuestion) -> Decoder:
    """The kind of answer that the question takes."""
    if question.options:
        return "choice"
    return "count" if isinstance(question.answer, int) else "open"


def require_videos(
    questions: Iterable[VideoQuestion], has: Callable[[VideoQuestion], bool], lacking: str
) -> None:
    """Refuses, with the first few by name, the videos for which `has` is false."""
    lacked = ((question.video, question.video_name) for question in questions if not has(question))
    if missing := list(dict.fromkeys(lacked)):
        named = ", ".join(video if name == video else f"{video} ({name})" for video, name in missing[:5])
        raise InputError(f"{lacking} for {len(missing):,} of the videos that are asked about: {named}")
