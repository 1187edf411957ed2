"""Accuracy of a model on a split, by each dataset's official rule."""

import json
import math
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from ...core.family import Trained
from ...core.files import write_atomically
from ...data.graph import cog
from ...data.graph.graphs import GraphQuestions, Point
from ...training.loading import evaluate_each
from .exam import Asked, Exam, Verdict
from .pictures import image_in

_ANY_KIND = "all"
_Label = str | list[str] | Point | None


def _hit_and_f1(found: _Label, truth: _Label) -> tuple[float, float]:
    """Whether the first answer is a right one, and how well all of them match."""
    if isinstance(found, tuple) and isinstance(truth, tuple):
        return (float(math.dist(found, truth) < cog.POINTING_RADIUS),) * 2
    given, right = (one if isinstance(one, list) else [one] for one in (found, truth))
    hits = [one is not None and one in right for one in given]
    return float(hits[0]), 2 * sum(hits) / (len(given) + len(right))


def _as_written(verdict: Verdict) -> object:
    """What `predict` answers, with several answers joined as in a table."""
    answers = verdict.answer.answers
    return "|".join(str(text) for text, _ in answers) if len(answers) > 1 else verdict.answer.answer


def _answer_all(exam: Exam) -> tuple[list[_Label], list[object]]:
    """Each answer as it is scored, and as it is written."""

    def answer(index: np.ndarray) -> list[tuple[_Label, object]]:
        return [(verdict.label, _as_written(verdict)) for verdict in exam.answer(index)]

    found = evaluate_each(exam.model, np.asarray, exam.batches(), answer)
    return [label for label, _ in found], [written for _, written in found]


def _write_predictions(path: Path, exam: Exam, written: list[object]) -> None:
    places = [int(asked.question.id or place) for place, asked in enumerate(exam.asked)]
    write_atomically(path, json.dumps(dict(sorted(zip(places, written, strict=True)))).encode())


def majority_answers(data: GraphQuestions) -> dict[str, str]:
    """The most frequent word of each kind of question, and of all."""
    names = list(data.answers)
    is_word = (data.answer >= 0) & (data.options == 0)
    members = {kind: is_word & (data.kind == number) for kind, number in data.kinds.items()}
    members[_ANY_KIND] = is_word
    return {
        kind: names[np.bincount(data.answer[rows]).argmax()] for kind, rows in members.items() if rows.any()
    }


def mark_majority(data: GraphQuestions, majority: dict[str, str]) -> np.ndarray:
    """The same for a guess: the kind's usual word, the first option, or the frame's centre.

    A kind that training did not have, as where questions come without programs, takes the usual word of all.
    """
    usual_words = [majority.get(kind, majority.get(_ANY_KIND, "")) for kind in data.kinds]
    guess = np.array([data.answers.get(word, -9) for word in usual_words])[data.kind]
    guess[data.options > 0] = 0
    for row in np.flatnonzero(data.candidates.lengths).tolist():
        if guess[row] not in (candidates := data.candidates.row(row)):
            guess[row] = candidates[0]
    central = np.linalg.norm(data.point - 0.5, axis=1) < cog.POINTING_RADIUS
    right = central | (data.answer == guess)
    if data.has_several:
        right |= [own in data.all_answers.row(row) for row, own in enumerate(guess.tolist())]
    return right


def summarize(dataset: str, data: GraphQuestions, right: np.ndarray) -> dict[str, Any]:
    """COG averages within each task, then over tasks; the others over questions."""
    by_group = {name: float(right[data.group == n].mean()) for name, n in sorted(data.groups.items())}
    if dataset != "cog":
        return {"accuracy": float(right.mean()), "groups": by_group}
    members = defaultdict(list)
    for task, accuracy in by_group.items():
        members[cog.task_group(task)].append(accuracy)
    groups = {name: fmean(accuracies) for name, accuracies in sorted(members.items())}
    return {"accuracy": fmean(by_group.values()), "groups": groups, "tasks": by_group}


def _exam(trained: Trained, data: GraphQuestions, allow_unknown: bool) -> Exam:
    """The latest is kept, as training validates on the same questions again and again."""
    key = data, allow_unknown
    if key not in trained.kept:
        asked = [Asked(scene, one, allow_unknown) for scene, questions in data.examples for one in questions]
        exam = Exam(
            trained.model, asked, trained.saved.experience, lambda one: image_in(data.folder, one.scene.image)
        )
        trained.kept = {key: exam}
    return trained.kept[key]


def scores(
    trained: Trained, data: GraphQuestions, predictions: Path | None, allow_unknown: bool
) -> dict[str, Any]:
    exam = _exam(trained, data, allow_unknown)
    labels, written = _answer_all(exam)
    if predictions:
        _write_predictions(predictions, exam, written)
    hits, f1 = np.array([*map(_hit_and_f1, labels, (asked.question.answer for asked in exam.asked))]).T
    right, refused = hits > 0, labels.count(None)
    guessed = summarize(trained.dataset, data, mark_majority(data, trained.saved.majority))
    counts = {"count": len(data), "refused": refused} | ({"f1": float(f1.mean())} if data.has_names else {})
    return {**summarize(trained.dataset, data, right), **counts, "majority": guessed}
