"""Finds where a question spells out a node's name or value, in one's own graphs.

These labels are matched as text, so a name needs no training, and one that is new still works.
"""

from collections import defaultdict
from collections.abc import Iterator

import msgspec
import numpy as np

from ..data.graph.graphs import GraphQuestions, Ragged
from ..data.graph.schema import Schema
from ..data.text import PAD, UNKNOWN, Numbering, Words, tokenize
from .answers import count_of, is_truth

MOST_VALUES = 200  # an attribute with more is only matched as text, and its values get no weights
MOST_RELATIONS = 256


def _spellings(label: str) -> Iterator[Words]:
    """As written, then with spaces for underscores, then in the plural."""
    singulars = [tuple(tokenize(text)) for text in (label, label.replace("_", " "))]
    yield from singulars
    for *first, last in filter(None, singulars):
        if len(last) > 2:  # "is" and "as" are no plurals of nodes named I and A
            for plural in (f"{last}s", f"{last}es", f"{last.removesuffix('y')}ies"):
                yield (*first, plural)


class Mentions:
    """For each word of each text, the label of which it is a part. The longest match wins.

    Attributes:
        label_numbers: every label's text.
        label_of_value: the label of each of the data's values.
        label: for each item of `data.texts`, its label's number, or -1.
        attribute: and that label's place in `schema.labels`, or -1.
    """

    def __init__(self, data: GraphQuestions, schema: Schema) -> None:
        self.label_numbers = Numbering()
        self._attribute_numbers = {name: number for number, name in enumerate(schema.labels)}
        known = dict(map(self._numbered, schema.values))
        pairs = [self._numbered(value) for value in data.values]
        self.label_of_value, self.attribute_of_value = np.array(pairs, np.int64).reshape(-1, 2).T

        labels_by_phrase = defaultdict(list)
        for label, number in self.label_numbers.items():
            for rank, phrase in enumerate(_spellings(label)):
                labels_by_phrase[phrase].append((rank, number))
        self._phrases = {phrase: [n for _, n in sorted(found)] for phrase, found in labels_by_phrase.items()}
        self._longest = max(map(len, self._phrases), default=0)

        vocabulary = list(data.words)
        self.label = Ragged()
        self.attribute = Ragged()
        for question in np.unique(data.text, return_index=True)[1]:
            first = data.first_node[question]
            present = (
                pairs[value] for value in data.node_values.between(first, first + data.nodes[question])
            )
            attributes = {label: attribute for label, attribute in present if attribute >= 0} | known
            words = tuple(vocabulary[word] for word in data.texts.row(data.text[question]))
            labels = self._find(words, attributes)
            self.label.append(labels)
            self.attribute.append(attributes.get(label, -1) for label in labels)

    def _numbered(self, value: str) -> tuple[int, int]:
        attribute, _, label = value.partition("=")
        return self.label_numbers[label], self._attribute_numbers.get(attribute, -1)

    def _find(self, words: Words, possible: dict[int, int]) -> list[int]:
        labels: list[int] = []
        while (start := len(labels)) < len(words):
            for end in range(min(start + self._longest, len(words)), start, -1):
                if found := [label for label in self._phrases.get(words[start:end], ()) if label in possible]:
                    labels += [found[0]] * (end - start)
                    break
            else:
                labels.append(-1)
        return labels


def own_schema(data: GraphQuestions) -> Schema:
    """Leaves out the values of attributes that have very many, and the words that only spell those."""
    full = Schema.of(data, MOST_RELATIONS)
    attributes = {name: values for name, values in full.attributes.items() if len(values) <= MOST_VALUES}
    exclusive = [name for name in full.exclusive if name in attributes]
    schema = msgspec.structs.replace(
        full, attributes=attributes, exclusive=exclusive, labels=list(full.attributes)
    )

    is_open = np.array([name not in attributes for name in schema.labels] + [False])
    plain = data.texts.items[~is_open[Mentions(data, schema).attribute.items]]
    vocabulary = list(data.words)
    labels = {value.partition("=")[2] for value in data.values}
    names = list(data.answers)
    given = {names[answer] for answer in np.unique(data.answer[data.answer >= 0])}
    others = sorted(a for a in given - labels if not is_truth(a) and count_of(a) is None)
    counts = [a for a in given if count_of(a) is not None]
    # Any number of a graph's nodes is an answer, though the largest may never have been one.
    unseen = {str(n) for n in range(data.nodes.max() + 1)} if any(map(str.isdecimal, counts)) else set()
    return msgspec.structs.replace(
        schema,
        words=[PAD, UNKNOWN, *sorted(vocabulary[word] for word in np.unique(plain))],
        answers=sorted(
            {*filter(is_truth, given), *counts, *unseen, *others, *given & _closed_labels(attributes)}
        ),
        other_answers=others,
    )


def _closed_labels(attributes: dict[str, list[str]]) -> set[str]:
    return {value for values in attributes.values() for value in values}
