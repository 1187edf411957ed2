"""What a trained model knows of its dataset: words, node values, relations and answers."""

import msgspec
import numpy as np

from ..core.text import PAD, UNKNOWN
from ..data.graph.graphs import GraphQuestions

MAX_RELATIONS = 32  # the most frequent get a flag each; the rest share the last
OTHER = "<other>"


class Schema(msgspec.Struct, frozen=True):
    words: list[str]
    attributes: dict[str, list[str]]
    exclusive: list[str]  # attributes of which every node has exactly one value
    relations: list[str]
    answers: list[str]
    frames: int
    synonyms: dict[str, str] = {}  # words that are read as one of `words`
    # Only for one's own graphs, whose names and values are matched as text, even if they are new:
    labels: list[str] = []  # every attribute, and the name
    other_answers: list[str] = []  # those that are no label, count, yes or no
    exact_words: bool = False  # see `tokenize`; older runs dropped signs and symbols

    @property
    def values(self) -> list[str]:
        """The first node features, in order."""
        return [f"{name}={value}" for name, values in self.attributes.items() for value in values]

    def columns(self, attribute: str) -> slice:
        first = 0
        for name, values in self.attributes.items():
            if name == attribute:
                return slice(first, first + len(values))
            first += len(values)
        raise KeyError(attribute)

    @classmethod
    def of(cls, data: GraphQuestions, most_relations: int = MAX_RELATIONS) -> "Schema":
        attributes: dict[str, list[str]] = {}
        for name, _, value in sorted(value.partition("=") for value in data.values):
            attributes.setdefault(name, []).append(value)

        owner = np.repeat(np.arange(len(data.node_values)), data.node_values.lengths)
        exclusive = []
        for name in attributes:
            belongs = np.array([value.startswith(f"{name}=") for value in data.values])
            if np.array_equal(owner[belongs[data.node_values.items]], np.arange(len(data.node_values))):
                exclusive.append(name)

        counts = np.bincount(data.relations.items[2::3], minlength=len(data.relation_names))
        relations = sorted(data.relation_names, key=lambda name: -counts[data.relation_names[name]])
        overflow = [OTHER] if len(relations) > most_relations else []
        return cls(
            words=[PAD, UNKNOWN, *sorted(data.words)],
            attributes=attributes,
            exclusive=exclusive,
            relations=sorted(relations[: most_relations - len(overflow)]) + overflow,
            answers=sorted(data.answers),
            exact_words=data.exact_words,
            frames=int(data.frame.max(initial=0)) + 1,
        )
