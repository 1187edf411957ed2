"""The question pickles and vocabulary that the authors of HCRN and LOGNet preprocess."""

import re
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ..core.errors import InputError
from ..core.text import Words
from .io.files import find_files, read_json
from .io.pickles import read_pickle
from .vocabulary import OTHER_ANSWER, by_number

QUESTION_FILES = r".+_questions\.pt"


class _Tables(msgspec.Struct):
    question_token_to_idx: dict[str, int]
    answer_token_to_idx: dict[str, int]
    question_answer_token_to_idx: dict[str, int] = {}


class Vocabulary:
    """The authors' lists of words and answers, each in the order of its numbers."""

    def __init__(self, path: Path) -> None:
        tables = read_json(path, _Tables)
        self.path = path
        self.words = by_number(tables.question_token_to_idx, path)
        self.answers = by_number(tables.answer_token_to_idx, path)
        self.joint_words = by_number(tables.question_answer_token_to_idx, path)  # in multiple choice

    @classmethod
    def find(cls, folder: Path, about: str = "") -> "Vocabulary":
        found = narrowed(find_files(folder, r".*vocab.*\.json"), about)
        if len(found) != 1:
            raise InputError(f"{folder} needs the authors' one *_vocab.json, and has {len(found)}")
        return cls(found[0])


def narrowed(paths: list[Path], about: str) -> list[Path]:
    """Of several files, those whose name or folder has the word `about`, such as a TGIF-QA task."""
    named = [
        path for path in paths if about in re.split(r"[\W_]+", f"{path.parent.name} {path.name}".lower())
    ]
    return named or paths


class QuestionPickle:
    """The authors' pickle of questions: a dictionary of columns, with words as numbers."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.fields = read_pickle(path)
        self.count = len(self.array("questions"))

    def has(self, key: str) -> bool:
        return self.fields.get(key) is not None

    def array(self, key: str) -> np.ndarray:
        try:
            return np.array(self.fields[key], ndmin=1)
        except (KeyError, ValueError) as error:
            raise InputError(f"{self.path} has no array {key!r}") from error

    def column(self, key: str) -> list[Any]:
        if len(found := self.array(key)) != self.count:
            raise InputError(f"{self.path} has {self.count:,} questions, but {len(found):,} {key}")
        return found.tolist()

    def sentences(self, key: str, words: list[str]) -> list[Words]:
        """The column `key` as words. Where a question has several sentences, they follow each other."""
        ids = self.array(key)
        lengths = self.array(f"{key}_len")
        if ids.dtype.kind not in "iu" or lengths.dtype.kind not in "iu" or ids.shape[:-1] != lengths.shape:
            raise InputError(f"{self.path}: {key} and {key}_len must be integers of matching shapes")
        if len(ids) != self.count or not np.all((ids >= 0) & (ids < len(words))):
            raise InputError(
                f"{self.path}: {key} do not fit the vocabulary beside it, of {len(words):,} words"
            )
        rows = zip(ids.reshape(lengths.size, -1), lengths.flat, strict=True)
        return [tuple(words[number] for number in row[:length].tolist()) for row, length in rows]

    def answers(self, names: list[str]) -> list[str | None]:
        """Each answer's text. A test file's answers are a number beyond the last class, and give None."""
        texts = [OTHER_ANSWER if name.startswith("<UNK") else name for name in names]
        return [texts[number] if number in range(len(texts)) else None for number in self.column("answers")]

    def word_vectors(self, words: list[str]) -> dict[str, np.ndarray]:
        """GloVe, which only a training file has."""
        if not self.has("glove"):
            return {}
        if (matrix := self.array("glove")).ndim != 2 or len(matrix) != len(words):
            raise InputError(f"{self.path}: glove is {list(matrix.shape)}, for {len(words):,} words")
        if matrix.dtype.kind != "f" or not np.isfinite(matrix).all():
            raise InputError(f"{self.path}: glove must hold finite floating-point numbers")
        return {word: row for word, row in zip(words, matrix, strict=True) if row.any()}
