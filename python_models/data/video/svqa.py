"""SVQA (Song et al., ACM Multimedia 2018)."""

import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from ...core.errors import InputError, MissingSplit
from ...core.text import benchmark_words, normalize
from ..folders import is_svqa
from ..io.files import decode_each, find_file, find_files, only_file, read_json
from ..io.text import read_text, text_start
from ..splits import splits_of_file
from .questions import Questions, VideoQuestion


class _Step(msgspec.Struct, gc=False):
    function: str = "all"


class _Record(msgspec.Struct):
    question: str
    id: int  # the video's
    ans: str | bool | int
    program: list[_Step] = []


def read_file(path: Path) -> Iterator[VideoQuestion]:
    """A question's group is the last function of its program."""
    records = decode_each(read_json(path, list[msgspec.Raw]), _Record, f"{path}: record")
    for number, record in enumerate(records):
        words = benchmark_words(record.question, f"{path}: record {number}")
        video = str(record.id)
        group = record.program[-1].function if record.program else "all"
        yield VideoQuestion(str(number), video, video, words, normalize(str(record.ans)), group=group)


def read_ids(path: Path) -> list[str]:
    """A list of videos' numbers, without leading zeros."""
    entries = read_text(path).split()
    for entry in entries:
        if not entry.isdecimal():
            raise InputError(f"{path}: {entry[:40]!r} is not a video's number")
    return [str(int(entry)) for entry in entries]


def _question_files(folder: Path) -> list[Path]:
    """Copies of SVQA name their files in many ways, so each is known by its records."""
    return [path for path in find_files(folder, r".+\.json") if is_svqa(text_start(path))]


def read(folder: Path, task: str, split: str) -> Questions:
    """Lists of ids divide the videos if there are any. Otherwise each split has its own file."""
    files = _question_files(folder)
    if not find_files(folder, r"\w+_svqa_ids\.txt"):
        own = [path for path in files if split.lower() in splits_of_file(path, folder)]
        if not own:
            raise MissingSplit(f"{folder} has no {split}.json, nor {split}_svqa_ids.txt")
        return Questions(list(read_file(only_file(own, folder, f"file of {split} questions"))))

    videos = set(read_ids(find_file(folder, rf"{re.escape(split)}_svqa_ids\.txt", f"{split}_svqa_ids.txt")))
    whole = [path for path in files if not splits_of_file(path, folder)]
    if whole or not files:
        files = [only_file(whole or find_files(folder, r"questions\.json"), folder, "questions.json")]
    asked = enumerate(question for path in files for question in read_file(path))
    return Questions(
        [question._replace(id=str(number)) for number, question in asked if question.video in videos]
    )
