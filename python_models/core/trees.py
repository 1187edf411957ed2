"""A question's parse, as the readers give it and the TreeLSTM takes it."""

from typing import NamedTuple

Span = tuple[int, int]  # the first word, and one past the last


class Tree(NamedTuple):
    """Its nodes are the words, then the phrases. A phrase comes after its children, so the root is last."""

    words: int
    phrases: tuple[Span, ...]  # each of two words or more
    expressions: tuple[Span, ...]  # the noun phrases and wh-noun phrases, which may be single words

    @property
    def spans(self) -> list[Span]:
        return [*((word, word + 1) for word in range(self.words)), *self.phrases]

    def children(self) -> list[list[int]]:
        """The nodes right below each phrase, from left to right."""
        spans = self.spans
        highest = list(range(self.words))  # of the nodes so far, the highest that starts at each word
        families = []
        for node, (start, end) in enumerate(self.phrases, self.words):
            family = []
            word = start
            while word < end:
                family.append(highest[word])
                _, word = spans[highest[word]]
            families.append(family)
            highest[start] = node
        return families
