"""SVQA (Song et al., ACM Multimedia 2018), divided by lists of video ids."""

import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from ...errors import InputError
from ..io.files import decode_each, find_file, read_json, read_text
from ..text import normalize, question_words
from .questions import Questions, VideoQuestion

QUESTION_FILES = r"\w+_svqa_ids\.txt"


class _Step(msgspec.Struct, gc=False):
    function: str = "all"


class _Record(msgspec.Struct):
    question: str
    id: int  # the video's
    ans: str | bool | int
    program: list[_Step] = []


def read_file(path: Path) -> Iterator[VideoQuestion]:
    for number, record in enumerate(
        decode_each(read_json(path, list[msgspec.Raw]), _Record, f"{path}: record")
    ):
        words, video = question_words(record.question, f"{path}: record {number}"), str(record.id)
        group = record.program[-1].function if record.program else "all"
        yield VideoQuestion(str(number), video, video, words, normalize(str(record.ans)), group=group)


def read_ids(path: Path) -> list[str]:
    entries = read_text(path).split()
    for entry in entries:
        if not entry.isdecimal():
            raise InputError(f"{path}: {entry[:40]!r} is not a video's number")
    return [str(int(entry)) for entry in entries]


def read(folder: Path, task: str, split: str) -> Questions:
    videos = set(read_ids(find_file(folder, rf"{re.escape(split)}_svqa_ids\.txt", f"{split}_svqa_ids.txt")))
    path = find_file(folder, r"(?!.*vocab).*(questions|svqa).*\.json", "questions.json")
    return Questions([question for question in read_file(path) if question.video in videos])
