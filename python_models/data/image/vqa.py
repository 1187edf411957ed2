"""VQA v2 (Goyal et al., CVPR 2017) and VQA-Rephrasings (Shah et al., CVPR 2019)."""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import msgspec

from ...errors import InputError
from ..io.files import decode_each, find_file, find_files, read_json
from ..text import question_words
from .questions import ImageQuestion

QUESTION_FILES = r"v2_OpenEnded_mscoco_.+_questions\.json"
_LONG = 7  # words; the thesis's subset has more


class _Question(msgspec.Struct, gc=False):
    question_id: int
    image_id: int
    question: str
    rephrasing_of: int | None = None


class _Vote(msgspec.Struct, gc=False):
    answer: str | int


class Annotation(msgspec.Struct):
    question_id: int
    answers: list[_Vote]
    answer_type: str = "all"
    multiple_choice_answer: str | int | None = None


class _Questions(msgspec.Struct):
    questions: list[msgspec.Raw]


class _Annotations(msgspec.Struct):
    annotations: list[msgspec.Raw]


def read_annotations(path: Path) -> Iterator[Annotation]:
    return decode_each(read_json(path, _Annotations).annotations, Annotation, f"{path}: annotation")


def read_file(path: Path, annotations: Path | None = None, long_only: bool = False) -> list[ImageQuestion]:
    records = list(decode_each(read_json(path, _Questions).questions, _Question, f"{path}: question"))
    rephrased, asked = {record.rephrasing_of for record in records} - {None}, {}
    for record in records:
        if len(record.question.split()) > _LONG or not long_only:
            key, words = record.question_id, question_words(record.question, f"{path}: {record.question_id}")
            original = str(record.rephrasing_of or key) if rephrased else ""
            asked[key] = ImageQuestion(str(key), str(record.image_id), words, None, original=original)
    for note in read_annotations(annotations) if annotations else ():
        if (question := asked.get(note.question_id)) and note.answers:
            votes = tuple(sys.intern(str(vote.answer)) for vote in note.answers)
            answer = note.multiple_choice_answer
            answer = Counter(votes).most_common(1)[0][0] if answer is None else str(answer)
            part = ["original" if question.original == question.id else "rephrased"] * bool(rephrased)
            asked[note.question_id] = question._replace(
                answer=answer, votes=votes, groups=(note.answer_type, *part)
            )
    if annotations and (lacking := [key for key, question in asked.items() if question.answer is None]):
        raise InputError(f"{annotations} has no answers to question {lacking[0]} of {path}")
    return list(asked.values())


def read(folder: Path, split: str) -> list[ImageQuestion]:
    """`train`, `val`, `test`, `test-dev` or `valrep`, with `-long` for the thesis's subset."""
    name = split.removesuffix("-long")
    part = rf"mscoco_{re.escape(name)}(\d{{4}})?(_humans_og)?"
    described = f"v2_OpenEnded_mscoco_{name}*_questions.json"
    questions = find_file(folder, rf"v2_OpenEnded_{part}_questions\.json", described)
    annotations = find_files(folder, rf"v2_{part}_annotations\.json")
    return read_file(questions, annotations[0] if annotations else None, long_only=name != split)
