"""Accuracy of a model on a split, by each dataset's official rule."""

from collections import defaultdict
from statistics import fmean
from typing import Any

import numpy as np

from ..data.graph import cog
from ..data.graph.graphs import GraphQuestions
from ..training.loading import evaluate_each
from .batches import Batcher, GraphBatch, Targets
from .model import SoftPathModel

_PAIRS_A_BATCH = 2**17  # node pairs, which bound a batch's memory


def mark(model: SoftPathModel, batcher: Batcher) -> np.ndarray:
    """Whether the model answers each question rightly."""

    def is_right(batch: tuple[GraphBatch, Targets]) -> list[bool]:
        guess, truth = model(batch[0]).prediction.best()[0], batch[1]
        near = (guess.point - truth.point).norm(dim=-1) < cog.POINTING_RADIUS
        return (near | ((guess.answer == truth.answer) & (truth.answer >= 0))).tolist()

    data, batches = batcher.data, []
    order = np.lexsort((data.length, -data.nodes))
    while len(order):
        size = np.clip(_PAIRS_A_BATCH // (int(data.nodes[order[0]]) + 1) ** 2, 1, 512)
        batches.append(order[:size])
        order = order[size:]
    return np.array(evaluate_each(model, batcher.with_targets, batches, is_right))


def majority_answers(data: GraphQuestions) -> dict[str, str]:
    """The most frequent word of each kind of question."""
    names, found = list(data.answers), {}
    for kind, number in data.kinds.items():
        answers = data.answer[(data.kind == number) & (data.answer >= 0) & (data.options == 0)]
        if len(answers):
            found[kind] = names[np.bincount(answers).argmax()]
    return found


def mark_majority(data: GraphQuestions, majority: dict[str, str]) -> np.ndarray:
    """The same for a guess: the kind's usual word, the first option, or the frame's centre."""
    usual = np.array([data.answers.get(majority.get(kind, ""), -9) for kind in data.kinds])
    central = np.linalg.norm(data.point - 0.5, axis=1) < cog.POINTING_RADIUS
    return central | (data.answer == np.where(data.options > 0, 0, usual[data.kind]))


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
