"""NExT-QA's multiple-choice questions (Xiao et al., CVPR 2021)."""

import re
from pathlib import Path

from ...core.errors import InputError
from ...core.text import benchmark_words, normalize_value
from ..io.files import find_file
from ..io.question_tables import right_options
from ..io.tables import read_rows
from .questions import Questions, VideoQuestion

_OPTIONS = [f"a{number}" for number in range(5)]
_GROUPS = {"C": "causal", "T": "temporal", "D": "descriptive"}  # by the first letter of the type


def read_file(path: Path) -> list[VideoQuestion]:
    """The answer is its option's number, or, in NExT-GQA's copy of the table, its text."""
    header, rows = read_rows(path, ["question"], ["video", "video_id", *_OPTIONS])
    if not header.has(*_OPTIONS):
        raise InputError(f"{path} has no options a0 to a4; of NExT-QA, only the multiple-choice task is read")
    video_column = "video" if header.has("video") else "video_id"
    asked: list[VideoQuestion] = []
    answered = {}
    for line, cells in rows:
        where = f"{path}: line {line}"
        if empty := [name for name in (video_column, "question", *_OPTIONS) if name not in cells]:
            raise InputError(f"{where} has no {empty[0]}")
        options = [cells[name] for name in _OPTIONS]
        if "answer" in cells:
            answered[len(asked)] = where, dict(enumerate(options)), normalize_value(cells["answer"])
        video = normalize_value(cells[video_column])
        question = VideoQuestion(
            id=f"{video}_{cells.get('qid', len(asked))}",  # a qid counts within its video
            video=video,
            video_name=video,
            words=benchmark_words(cells["question"], f"{where}: the question"),
            answer=None,
            options=tuple(benchmark_words(text, f"{where}: an option") for text in options),
            group=_GROUPS.get(cells.get("type", "")[:1].upper(), "all"),
        )
        asked.append(question)
    if 0 < len(answered) < len(asked):
        unanswered = next(question for number, question in enumerate(asked) if number not in answered)
        raise InputError(f"{path}: question {unanswered.id} has no answer")
    choices = dict(zip(answered, right_options(list(answered.values())), strict=True))
    return [question._replace(answer=choices.get(number)) for number, question in enumerate(asked)]


def read(folder: Path, task: str, split: str) -> Questions:
    """A split, from the table of its name."""
    return Questions(read_file(find_file(folder, rf"{re.escape(split)}\.csv", f"{split}.csv")))
