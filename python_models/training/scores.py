"""Accuracy by group, beside that of guessing each group's usual answer."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from statistics import fmean
from typing import Any, TypeVar

Label = TypeVar("Label", bound=Hashable)


def usual_answers(pairs: Iterable[tuple[str, Label]]) -> dict[str, Label]:
    """From pairs of group and answer. The key "" holds the most frequent of all."""
    counts: dict[str, Counter[Label]] = defaultdict(Counter)
    for group, answer in pairs:
        counts[group][answer] += 1
        counts[""][answer] += 1
    return {group: found.most_common(1)[0][0] for group, found in counts.items()}


def accuracy(credits: Sequence[float], groups: Iterable[Iterable[str]]) -> dict[str, Any]:
    """Each question counts in all of its groups."""
    members = defaultdict(list)
    for credit, names in zip(credits, groups, strict=True):
        for name in names:
            members[name].append(credit)
    return {"accuracy": fmean(credits), "groups": {name: fmean(members[name]) for name in sorted(members)}}
