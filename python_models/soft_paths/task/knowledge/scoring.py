"""Hits@1 and F1 of what `predict` answers. A refusal scores zero."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ....core.family import Trained
from ....core.files import write_atomically
from ....data.knowledge.questions import Question, Split
from ....training.loading import evaluating
from .answering import judge, meaning_of

_QUESTIONS_AT_ONCE = 2000


def hit_and_f1(given: Sequence[str], question: Question) -> tuple[float, float]:
    right = {meaning_of(answer, question.graph) for answer in question.answers}
    found = [meaning_of(answer, question.graph) in right for answer in given]
    return float(any(found[:1])), 2 * sum(found) / (len(found) + len(right))


def _summary(questions: Sequence[Question], given: Sequence[Sequence[str]]) -> dict[str, Any]:
    hits, f1 = np.array([hit_and_f1(*pair) for pair in zip(given, questions, strict=True)]).T
    groups = np.array([one.group for one in questions])
    members = {name: groups == name for name in np.unique(groups).tolist()}
    return {
        "accuracy": float(hits.mean()),
        "f1": float(f1.mean()),
        "groups": {name: float(hits[rows].mean()) for name, rows in members.items()},
        "f1_groups": {name: float(f1[rows].mean()) for name, rows in members.items()},
    }


def scores(trained: Trained, data: Split, predictions: Path | None, allow_unknown: bool) -> dict[str, Any]:
    questions = data.questions
    trained.kept.pop("familiarity", None)  # training has changed the weights since
    given: list[list[str]] = []
    with evaluating(trained.model):
        for first in range(0, len(questions), _QUESTIONS_AT_ONCE):
            part = questions[first : first + _QUESTIONS_AT_ONCE]
            verdicts = judge(trained, part, [allow_unknown] * len(part), suggests=False)
            given += [[text for text, _ in verdict.answer.answers] for verdict in verdicts]
    if predictions:
        rows = {str(place): "|".join(texts) or None for place, texts in enumerate(given)}
        write_atomically(predictions, json.dumps(rows).encode())
    counts = {"count": len(questions), "refused": given.count([])}
    if not questions[0].answers:
        return counts
    usual = [one.options[:1] or [trained.saved.majority] for one in questions]
    return _summary(questions, given) | counts | {"majority": _summary(questions, usual)}
