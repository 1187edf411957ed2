"""HCRN's preprocessed questions, for any of its datasets."""

import re
from collections.abc import Sequence
from pathlib import Path

from ...core.errors import InputError, MissingSplit
from ..io.files import find_files
from ..preprocessed import QuestionPickle, Vocabulary, narrowed
from .questions import COUNT_RANGE, Questions, VideoQuestion


def _numbers(file: QuestionPickle, allowed: range) -> list[int]:
    """The answers, where they are options' places or counts."""
    answers = file.column("answers")
    for number, answer in enumerate(answers):
        if answer not in allowed:
            raise InputError(f"{file.path}: question {number} cannot have the answer {answer!r}")
    return [int(answer) for answer in answers]


def read_file(path: Path, vocabulary: Vocabulary, task: str) -> Questions:
    """An answer is an option's place, a count or a word, as the file and the task say."""
    file = QuestionPickle(path)
    chooses = file.has("ans_candidates") and file.array("ans_candidates").ndim == 3
    words = vocabulary.joint_words if chooses else vocabulary.words
    all_options = file.sentences("ans_candidates", words) if chooses else []
    option_count = len(all_options) // max(1, file.count)
    answers: Sequence[str | int | None]
    if chooses:
        answers = _numbers(file, range(option_count))
    elif task == "count":
        least, most = COUNT_RANGE
        answers = [max(least, count) for count in _numbers(file, range(most + 1))]
    else:
        answers = file.answers(vocabulary.answers)
    texts = file.sentences("questions", words)
    rows = zip(file.column("video_ids"), file.column("video_names"), texts, answers, strict=True)
    asked = []
    for number, (video, name, text, answer) in enumerate(rows):
        options = tuple(all_options[number * option_count : (number + 1) * option_count])
        asked.append(VideoQuestion(str(number), str(video), str(name), text, answer, options))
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
