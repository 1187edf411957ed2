"""The wording that training had, so that a question of another wording can be refused."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import msgspec
import numpy as np

from ..schema import Schema
from ..word_tables import relation_hints
from . import grammar
from .batches import Batcher

_START = "<start>"
_END = "<end>"
_MOST_PATTERNS = 20_000  # beyond them, wording is too free for a new one to mean anything
_LEAST_CASES = 5  # from which a habit of the training questions is taken for a rule


def word_classes(batcher: Batcher, text: int | None = None) -> tuple[list[str], np.ndarray]:
    """Names, and their numbers for the words of one text or of all. A label counts as its attribute."""
    texts = batcher.data.texts
    classes = batcher.word[texts.items if text is None else texts.row(text)]
    if batcher.mentions:
        found = batcher.mentions.attribute
        attributes = found.items if text is None else np.array(found.row(text))
        classes = np.where(attributes >= 0, len(batcher.schema.words) + attributes, classes)
    return batcher.class_names, classes


def outline_of(batcher: Batcher, text: int) -> list[str]:
    names, classes = word_classes(batcher, text)
    return [names[number] for number in classes.tolist()]


def _is_label(word: str) -> bool:
    return word.startswith("[")


def _distinct_outlines(batcher: Batcher) -> Iterator[list[str]]:
    names, classes = word_classes(batcher)
    rows = np.split(classes, np.cumsum(batcher.data.texts.lengths)[:-1])
    distinct = {row.tobytes(): row for row in rows}
    return ([names[number] for number in row.tolist()] for row in distinct.values())


def find_forms(batcher: Batcher) -> list[str]:
    """For questions about CLEVR-like things."""
    outlines = {grammar.in_outline(words) for words in _distinct_outlines(batcher)}
    forms = {grammar.form_of(grammar.read_sentences(outline.split())) for outline in outlines}
    return sorted(forms) if len(forms) <= _MOST_PATTERNS else []


def find_followers(batcher: Batcher) -> dict[str, str]:
    """For each word, those that came next, joined by spaces."""
    pairs = {pair for words in _distinct_outlines(batcher) for pair in pairwise([_START, *words, _END])}
    if len(pairs) > _MOST_PATTERNS:
        return {}
    by_first = groupby(sorted(pairs), lambda pair: pair[0])
    return {first: " ".join(second for _, second in group) for first, group in by_first}


def first_new_pair(
    batcher: Batcher, text: int, words: Sequence[str], followers: dict[str, str]
) -> str | None:
    """The first two of `words` that never followed each other, as the end of "training had no question"."""
    for place, (first, second) in enumerate(pairwise([_START, *outline_of(batcher, text), _END])):
        within_a_label = first == second and _is_label(first)
        if not within_a_label and second not in followers.get(first, "").split():
            if first == _START:
                return f"beginning with {words[0]!r}"
            shown = " ".join(words[place - 1 : place + 1])
            return f"ending with {shown!r}" if second == _END else f"with {shown!r}"
    return None


class Anchor(NamedTuple):
    """Words such as "the idle pump", in a question about one's own graph."""

    start: int  # the places of the words after "the"
    end: int
    next_word: str
    fitting: int  # nodes


def find_anchors(batcher: Batcher, text: int) -> Iterator[Anchor]:
    assert batcher.mentions
    outline = [*outline_of(batcher, text), _END]
    for start in (place + 1 for place, word in enumerate(outline) if word == "the"):
        end = next(place for place in range(start, len(outline)) if not _is_label(outline[place]))
        if end > start:
            labels = set(batcher.mentions.label.row(text)[start:end])
            yield Anchor(start, end, outline[end], batcher.mentions.count_nodes(text, labels))


def relation_words(schema: Schema) -> set[str]:
    """Those that look like a relation's name."""
    is_hinted = relation_hints(schema).any(1).tolist()
    return {word for word, hinted in zip(schema.words, is_hinted, strict=True) if hinted}


def count_plain_words(outline: Sequence[str]) -> int:
    return sum(not _is_label(word) for word in outline)


class Habits(msgspec.Struct, frozen=True):
    """What the training questions about one's own graphs kept to.

    A longer path than any of theirs has only familiar pairs of words, but it has more of them.
    """

    longest: dict[str, int] = {}  # by a question's first word: the most words, apart from names and values
    most_relation_words: int = 0
    single_before: list[str] = []  # words before which "the idle pump" always fitted one node

    @classmethod
    def of(cls, batcher: Batcher) -> "Habits":
        naming = relation_words(batcher.schema)
        longest: dict[str, int] = defaultdict(int)
        most = 0
        for outline in _distinct_outlines(batcher):
            longest[outline[0]] = max(longest[outline[0]], count_plain_words(outline))
            most = max(most, sum(word in naming for word in outline))
        fitted = defaultdict(list)
        for text in range(len(batcher.data.texts)):
            for anchor in find_anchors(batcher, text):
                fitted[anchor.next_word].append(anchor.fitting)
        single = [word for word, counts in fitted.items() if len(counts) >= _LEAST_CASES and {*counts} == {1}]
        return cls(dict(sorted(longest.items())), most, sorted(single))

    def joined(self, earlier: "Habits") -> "Habits":
        longest = {word: max(most, earlier.longest.get(word, 0)) for word, most in self.longest.items()}
        most = max(self.most_relation_words, earlier.most_relation_words)
        return Habits(earlier.longest | longest, most, self.single_before)

    def doubts(self, batcher: Batcher, text: int, words: Sequence[str], naming: set[str]) -> Iterator[str]:
        """`naming` are the schema's `relation_words`."""
        outline = outline_of(batcher, text)
        if not self.longest:  # an older run recorded none
            return
        if sum(word in naming for word in outline) > self.most_relation_words:
            yield "the question names more relations than any in training, so its path may be too long"
        elif count_plain_words(outline) > self.longest.get(outline[0], len(outline)):
            yield "the question is longer than any like it in training, so its path may have too many hops"
        for anchor in find_anchors(batcher, text):
            if anchor.fitting != 1 and anchor.next_word in self.single_before:
                phrase = " ".join(words[anchor.start - 1 : anchor.end])
                yield f"several nodes fit {phrase!r}" if anchor.fitting else f"no node fits {phrase!r}"
