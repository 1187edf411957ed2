"""TGIF-QA (Jang et al., CVPR 2017): repeated action, transition, count and frame questions."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from ...core.errors import InputError
from ...core.text import benchmark_words, normalize
from ..io.files import find_file, find_files
from ..io.tables import read_table
from ..splits import tenth_of
from .questions import COUNT_RANGE, Questions, VideoQuestion

TASKS = ("action", "transition", "count", "frameqa")
_OPTIONS = ("a1", "a2", "a3", "a4", "a5")
_FRAME_TYPES = {"0": "object", "1": "number", "2": "colour", "3": "location"}


class _Row(msgspec.Struct):
    gif_name: str
    question: str
    answer: str
    key: int
    vid_id: str = ""
    type: str = ""
    a1: str = ""
    a2: str = ""
    a3: str = ""
    a4: str = ""
    a5: str = ""


def _integer(text: str, allowed: range, where: str) -> int:
    with suppress(ValueError):
        if (number := float(text)) in allowed:
            return int(number)
    raise InputError(f"{where}: the answer must be a number from 0 to {allowed[-1]}, not {text!r}")


def read_file(path: Path, task: str) -> Iterator[VideoQuestion]:
    """A count of 0 is raised to 1, as the dataset's authors score it."""
    for number, (where, row) in enumerate(read_table(path, _Row)):
        words = benchmark_words(row.question, f"{where}: the question")
        asked = VideoQuestion(row.vid_id or str(number), str(row.key), row.gif_name, words, None)
        if task == "frameqa":
            yield asked._replace(answer=normalize(row.answer), group=_FRAME_TYPES.get(row.type, "all"))
        elif task == "count":
            yield asked._replace(answer=max(COUNT_RANGE[0], _integer(row.answer, range(1000), where)))
        else:
            options = tuple(benchmark_words(getattr(row, name), f"{where}: {name}") for name in _OPTIONS)
            yield asked._replace(answer=_integer(row.answer, range(len(options)), where), options=options)


def read(folder: Path, task: str, split: str) -> Questions:
    """There is no official `val`, so a tenth of the training videos are set aside for it."""
    held_out = split in ("train", "val") and not find_files(folder, rf"val_{task}_question\.[ct]sv")
    part = "".join(filter(str.isalnum, "train" if held_out else split)).title()
    path = find_file(folder, rf"{part}_{task}_question\.[ct]sv", f"{part}_{task}_question.csv")
    asked = read_file(path, task)
    if held_out:
        asked = (question for question in asked if (tenth_of(question.video) == 0) == (split == "val"))
    return Questions(list(asked))
