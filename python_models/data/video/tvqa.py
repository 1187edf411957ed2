"""TVQA's questions (Lei et al., EMNLP 2018)."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import msgspec

from ...core.errors import InputError
from ...core.text import benchmark_words, treebank_words
from ..io.files import find_file, read_json_lines
from .questions import Questions, VideoQuestion

_UNKNOWN_SPAN = 10.0, 30.0  # what the dataset's authors put for "NaN-NaN"


class _Record(msgspec.Struct):
    qid: int
    q: str
    a0: str
    a1: str
    a2: str
    a3: str
    a4: str
    vid_name: str
    ts: str = "NaN-NaN"
    show_name: str = "all"
    answer_idx: Annotated[int, msgspec.Meta(ge=0, le=4)] | None = None


def _span(text: str, where: str) -> tuple[float, float]:
    try:
        start, end = map(float, text.split("-"))
    except ValueError:
        raise InputError(f"{where}: ts must be start-end in seconds, not {text!r}") from None
    return _UNKNOWN_SPAN if math.isnan(start + end) else (start, end)


def read_file(path: Path) -> Iterator[VideoQuestion]:
    """The test file's questions have no answers."""
    for where, record in read_json_lines(path, _Record):
        options = record.a0, record.a1, record.a2, record.a3, record.a4
        yield VideoQuestion(
            id=str(record.qid),
            video=record.vid_name,
            video_name=record.vid_name,
            words=benchmark_words(record.q, f"{where}: the question"),
            answer=record.answer_idx,
            options=tuple(map(treebank_words, options)),
            group=record.show_name,
            span=_span(record.ts, where),
        )


def read(folder: Path, task: str, split: str) -> Questions:
    """A split; `test` is the public test file."""
    path = find_file(folder, rf"tvqa_{re.escape(split)}(_public)?\.jsonl", f"tvqa_{split}.jsonl")
    return Questions(list(read_file(path)))
