"""How many hops the training questions about one's own graphs need.

Hops that no question needs are not harmless: a short run finds detours through them, and keeps those.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from ...data.graph.graphs import GraphQuestions, Scene
from ..answers import count_of, is_truth
from ..schema import Schema
from .doubts import count_named_relations
from .mentions import Mentions

MOST_HOPS = 4
_NEARLY_ALL = 0.99  # a few wrong answers must not deepen the model


class _Index:
    """A graph's nodes by their labels, and each one's neighbours."""

    def __init__(self, scene: Scene) -> None:
        self.with_label: dict[str, set[int]] = defaultdict(set)
        self.beside: dict[int, set[int]] = defaultdict(set)
        for number, node in enumerate(scene.nodes):
            for value in node.values:
                self.with_label[value.partition("=")[2]].add(number)
        for source, target, _ in scene.relations:
            self.beside[source].add(target)
            self.beside[target].add(source)

    def distance(self, spelled: set[str], answer: str) -> int | None:
        """None if it is more than `MOST_HOPS`."""
        reached = set().union(*(self.with_label[label] for label in spelled))
        for hops in range(MOST_HOPS + 1):
            if not reached.isdisjoint(self.with_label[answer]):
                return hops
            reached = reached.union(*(self.beside[node] for node in reached))
        return None


def _distances(data: GraphQuestions, mentions: Mentions) -> Iterator[int]:
    """From what each question spells out to its answer, where both are in the graph."""
    texts = iter(data.text.tolist())
    for scene, questions in data.examples:
        index = _Index(scene)
        for question, text in zip(questions, texts, strict=False):
            answer = question.answers[0]
            if not is_truth(answer) and count_of(answer) is None:
                spelled = {mentions.label_names[label] for label in mentions.label.row(text) if label >= 0}
                distance = index.distance(spelled, answer)
                yield from [] if distance is None else [distance]


def hops_needed(data: GraphQuestions, schema: Schema) -> int:
    """As many as the farthest answers are away, or as a question names. Without a sign of it, the most."""
    if not (distances := list(_distances(data, Mentions(data, schema)))):
        return MOST_HOPS
    words = list(data.words)
    texts = ([words[word] for word in data.texts.row(text)] for text in range(len(data.texts)))
    named = max(count_named_relations(text, schema) for text in texts)
    return min(MOST_HOPS, max(named, int(np.quantile(distances, _NEARLY_ALL, method="higher"))))
