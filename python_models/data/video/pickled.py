"""HCRN's preprocessed questions, for any of its datasets."""

import re
from pathlib import Path

from ...errors import InputError, MissingSplit
from ..io.files import find_files
from ..preprocessed import QuestionPickle, Vocabulary, narrowed
from .questions import COUNT_RANGE, Questions, VideoQuestion


def read_file(path: Path, vocabulary: Vocabulary, task: str) -> Questions:
    """An answer is an option's place, a count or a word, as the file and the task say."""
    file = QuestionPickle(path)
    chooses = file.has("ans_candidates") and file.array("ans_candidates").ndim == 3
    words = vocabulary.joint_words if chooses else vocabulary.words
    options = file.sentences("ans_candidates", words) if chooses else []
    each = len(options) // max(1, file.count)
    allowed = range(COUNT_RANGE[1] + 1)
    answers: list[str | int | None] = list(file.answers(vocabulary.answers))
    if chooses or task == "count":
        for number, answer in enumerate(labels := file.column("answers")):
            if answer not in (range(each) if chooses else allowed):
                raise InputError(f"{path}: question {number} cannot have the answer {answer!r}")
        answers = [int(label) if chooses else max(COUNT_RANGE[0], int(label)) for label in labels]
    columns = (
        file.column("video_ids"),
        file.column("video_names"),
        file.sentences("questions", words),
        answers,
    )
    asked = [
        VideoQuestion(str(i), str(video), str(name), text, answer, tuple(options[i * each : (i + 1) * each]))
        for i, (video, name, text, answer) in enumerate(zip(*columns, strict=True))
    ]
    return Questions(asked, file.word_vectors(words))


def find(folder: Path, task: str, split: str) -> list[Path]:
    """The pickles of that task and split."""
    return find_files(folder, rf".*{re.escape(task)}_{re.escape(split)}_questions\.pt")


def read(folder: Path, task: str, split: str) -> Questions:
    """A split, with the vocabulary beside it."""
    found = find(folder, task, split)
    if not found:
        raise MissingSplit(f"{folder} has no *{task}_{split}_questions.pt")
    if len(found := narrowed(found, task)) > 1:
        raise InputError(f"{folder} has more than one such split: {found[0]} and {found[1]}")
    return read_file(found[0], Vocabulary.find(folder, task), task)
