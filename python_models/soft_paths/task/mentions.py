"""Finds where a question spells out a node's name or value, in one's own graphs.

These labels are matched as text, so a name needs no training, and one that is new still works.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping
from re import Match

import numpy as np

from ...core.text import Numbering, Words, tokenize, word_matches
from ...data.graph.graphs import GraphQuestions, Ragged
from ..schema import Schema


def _spellings(label: str, exact_words: bool) -> Iterator[Words]:
    """As written, then with spaces for underscores, then in the plural."""
    singulars = [
        tuple(word.casefold() for word in tokenize(text, exact_words))
        for text in (label, label.replace("_", " "))
    ]
    yield from singulars
    for *first, last in filter(None, singulars):
        if len(last) > 2:  # "is" and "as" are no plurals of nodes named I and A
            for plural in (f"{last}s", f"{last}es", f"{last.removesuffix('y')}ies"):
                yield (*first, plural)


def _exact_letters(written: str, words: list[Match[str]]) -> int:
    """The length of `written`, if the text has just that where these words stand, and else 0."""
    written = unicodedata.normalize("NFKC", written)
    text, start, end = words[0].string, words[0].start(), words[-1].end()
    return len(written) * (written in text[max(0, end - len(written)) : start + len(written)])


class Mentions:
    """For each word of each text, the label of which it is a part.

    The longest match wins, and of those an exact one over one in another letter case or in the plural.

    Attributes:
        label_names: every label's text.
        label_of_value: the label of each of the data's values.
        label: for each item of `data.texts`, its label's number, or -1.
        attribute: and that label's place in `schema.labels`, or -1.
        ambiguous: for the texts in which some words fit several labels equally well, those labels.
    """

    def __init__(self, data: GraphQuestions, schema: Schema) -> None:
        assert data.examples, "names are matched with the texts as written, so the examples must be kept"
        self._data = data
        self._label_numbers = Numbering()
        self._attribute_numbers = {name: number for number, name in enumerate(schema.labels)}
        known = dict(map(self._numbered, schema.values))
        self._pairs = [self._numbered(value) for value in data.values]
        self.label_of_value, self.attribute_of_value = np.array(self._pairs, np.int64).reshape(-1, 2).T
        self.label_names = list(self._label_numbers)

        self._phrases: dict[Words, dict[int, int]] = defaultdict(dict)  # each label, and its spelling's rank
        for number, label in enumerate(self.label_names):
            for rank, phrase in enumerate(_spellings(label, data.exact_words)):
                self._phrases[phrase].setdefault(number, rank)
        self._longest = max(map(len, self._phrases), default=0)

        self.label = Ragged()
        self.attribute = Ragged()
        self.ambiguous: dict[int, list[str]] = {}
        self._questions = np.unique(data.text, return_index=True)[1]  # the first with each text
        latest = None
        for question, (scene, text) in zip(self._questions, data.written, strict=True):
            if scene is not latest:
                latest = scene
                first = data.first_node[question]
                values = data.node_values.between(first, first + data.nodes[question])
                present = (self._pairs[value] for value in values)
                attributes = {label: attribute for label, attribute in present if attribute >= 0} | known
            labels = self._find(word_matches(text, data.exact_words), attributes, scene.spellings)
            self.label.append(labels)
            self.attribute.append(attributes.get(label, -1) for label in labels)

    def count_nodes(self, text: int, labels: set[int]) -> int:
        """Those of the text's graph that have all these labels."""
        question = self._questions[text]
        first = self._data.first_node[question]
        nodes = map(self._data.node_values.row, range(first, first + self._data.nodes[question]))
        return sum(labels <= {self._pairs[value][0] for value in values} for values in nodes)

    def _numbered(self, value: str) -> tuple[int, int]:
        attribute, _, label = value.partition("=")
        return self._label_numbers[label], self._attribute_numbers.get(attribute, -1)

    def _find(
        self, words: list[Match[str]], possible: dict[int, int], spellings: Mapping[str, str]
    ) -> list[int]:
        folded = tuple(word[0].lower().casefold() for word in words)
        labels: list[int] = []
        while (start := len(labels)) < len(words):
            for end in range(min(start + self._longest, len(words)), start, -1):
                ranks = self._phrases.get(folded[start:end], {})
                if found := {label: rank for label, rank in ranks.items() if label in possible}:
                    labels += [self._best(found, words[start:end], spellings)] * (end - start)
                    break
            else:
                labels.append(-1)
        return labels

    def _best(self, ranks: dict[int, int], words: list[Match[str]], spellings: Mapping[str, str]) -> int:
        """`spellings` are those of the graph's own labels, which come before others that training met."""
        if len(ranks) == 1:
            return next(iter(ranks))
        names = {label: self.label_names[label] for label in ranks}
        written = {label: spellings.get(name, name) for label, name in names.items()}
        # Of a label in lower case that the graph lacks, it is not known how it was written.
        is_exact = {label: name in spellings or name != name.lower() for label, name in names.items()}
        faults = {
            label: (
                rank,
                -_exact_letters(written[label], words) * is_exact[label],
                names[label] not in spellings,
            )
            for label, rank in ranks.items()
        }
        best = sorted(
            (label for label in ranks if faults[label] == min(faults.values())), key=names.__getitem__
        )
        if len(best) > 1 and names[best[0]] in spellings:
            self.ambiguous[len(self.label)] = [written[label] for label in best]
        return best[0]
