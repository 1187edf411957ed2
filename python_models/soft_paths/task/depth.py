"""How many hops the training questions about one's own graphs need.

Hops that no question needs are not harmless: a short run finds detours through them, and keeps those.
"""

from collections.abc import Iterator

import numpy as np

from ...data.graph.graphs import GraphQuestions, Scene
from ..answers import count_of, is_truth
from ..schema import Schema
from .doubts import count_named_relations
from .mentions import Mentions

MOST_HOPS = 4
_NEARLY_ALL = 0.99  # a few wrong answers must not deepen the model


def _nodes_with(scene: Scene, labels: set[str]) -> set[int]:
    values = ((number, value) for number, node in enumerate(scene.nodes) for value in node.values)
    return {number for number, value in values if value.partition("=")[2] in labels}


def _distance(scene: Scene, starts: set[int], ends: set[int]) -> int | None:
    """None if it is more than `MOST_HOPS`."""
    for hops in range(MOST_HOPS + 1):
        if starts & ends:
            return hops
        starts = starts.union(*(edge[:2] for edge in scene.relations if not starts.isdisjoint(edge[:2])))
    return None


def _distances(data: GraphQuestions, mentions: Mentions) -> Iterator[int]:
    """From what each question spells out to its answer, where both are in the graph."""
    asked = ((scene, one.answer) for scene, questions in data.examples for one in questions)
    for text, (scene, answer) in zip(data.text.tolist(), asked, strict=True):
        if isinstance(answer, str) and not is_truth(answer) and count_of(answer) is None:
            spelled = {mentions.label_names[label] for label in mentions.label.row(text) if label >= 0}
            distance = _distance(scene, _nodes_with(scene, spelled), _nodes_with(scene, {answer}))
            yield from [] if distance is None else [distance]


def hops_needed(data: GraphQuestions, schema: Schema) -> int:
    """As many as the farthest answers are away, or as a question names. Without a sign of it, the most."""
    if not (distances := list(_distances(data, Mentions(data, schema)))):
        return MOST_HOPS
    words = list(data.words)
    texts = ([words[word] for word in data.texts.row(text)] for text in range(len(data.texts)))
    named = max(count_named_relations(text, schema) for text in texts)
    return min(MOST_HOPS, max(named, int(np.quantile(distances, _NEARLY_ALL, method="higher"))))
