"""VQA v2 (Goyal et al., CVPR 2017) and VQA-Rephrasings (Shah et al., CVPR 2019)."""

import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import msgspec

from ...core.errors import InputError
from ...core.text import benchmark_words
from ..io.files import decode_each, find_file, find_optional_file, read_json
from .questions import ImageQuestion

_LONG = 7  # words; the thesis's subset has more


class _Question(msgspec.Struct, gc=False):
    question_id: int
    image_id: int
    question: str
    rephrasing_of: int | None = None


class _Vote(msgspec.Struct, gc=False):
    answer: str | int


class Annotation(msgspec.Struct):
    """The answers that people gave to one question."""

    question_id: int
    answers: list[_Vote]
    image_id: int | None = None
    answer_type: str = "all"
    multiple_choice_answer: str | int | None = None


class _Questions(msgspec.Struct):
    questions: list[msgspec.Raw]


class _Annotations(msgspec.Struct):
    annotations: list[msgspec.Raw]


def read_annotations(path: Path) -> Iterator[Annotation]:
    """One at a time, as the file is large."""
    return decode_each(read_json(path, _Annotations).annotations, Annotation, f"{path}: annotation")


def _answered(question: ImageQuestion, annotation: Annotation) -> ImageQuestion:
    votes = tuple(sys.intern(str(vote.answer)) for vote in annotation.answers)
    answer = annotation.multiple_choice_answer
    answer = Counter(votes).most_common(1)[0][0] if answer is None else str(answer)
    groups = [annotation.answer_type]
    if question.original:
        groups.append("original" if question.original == question.id else "rephrased")
    return question._replace(answer=answer, votes=votes, groups=tuple(groups))


def _join_answers(asked: list[ImageQuestion], annotations: Path) -> list[ImageQuestion]:
    """Joins by id, and by image too where ids repeat: a rephrasing may have another question's."""
    places = defaultdict(list)
    for place, question in enumerate(asked):
        places[question.id].append(place)
    for annotation in read_annotations(annotations):
        candidates = places.get(str(annotation.question_id), []) if annotation.answers else []
        if len(candidates) > 1 and annotation.image_id is None:
            raise InputError(
                f"{annotations}: several questions have the id {annotation.question_id}; add image_id"
            )
        for place in candidates:
            if len(candidates) == 1 or asked[place].image == str(annotation.image_id):
                asked[place] = _answered(asked[place], annotation)
    if lacking := [question.id for question in asked if question.answer is None]:
        raise InputError(f"{annotations} has no answers to question {lacking[0]}")
    return asked


def read_file(path: Path, annotations: Path | None = None, long_only: bool = False) -> list[ImageQuestion]:
    """The questions, with their answers if there are `annotations`."""
    records = list(decode_each(read_json(path, _Questions).questions, _Question, f"{path}: question"))
    is_rephrased = any(record.rephrasing_of is not None for record in records)
    asked = []
    for record in records:
        if len(record.question.split()) > _LONG or not long_only:
            key = record.question_id
            words = benchmark_words(record.question, f"{path}: {key}")
            original = key if record.rephrasing_of is None else record.rephrasing_of
            question = ImageQuestion(str(key), str(record.image_id), words, None)
            asked.append(question._replace(original=str(original)) if is_rephrased else question)
    return _join_answers(asked, annotations) if annotations else asked


def read(folder: Path, split: str) -> list[ImageQuestion]:
    """`train`, `val`, `test`, `test-dev` or `valrep`, with `-long` for the thesis's subset."""
    name = split.removesuffix("-long")
    part = rf"mscoco_{re.escape(name)}(\d{{4}})?(_humans_og)?"
    described = f"v2_OpenEnded_mscoco_{name}*_questions.json"
    questions = find_file(folder, rf"v2_OpenEnded_{part}_questions\.json", described)
    annotations = find_optional_file(folder, rf"v2_{part}_annotations\.json", f"file of {name} annotations")
    return read_file(questions, annotations, long_only=name != split)
