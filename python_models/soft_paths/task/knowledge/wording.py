"""A question's outline is its words, with a placeholder for each topic."""

from collections.abc import Iterable

from ....core.text import Words
from ....data.knowledge.topics import TOPIC
from ...word_tables import short_name

OTHER_TOPIC = "<other topic>"


class RelationNames:
    """Makes one word of those that spell a relation's name, as "place of birth" does.

    Attributes:
        words: one for each name.
    """

    def __init__(self, relations: Iterable[str]) -> None:
        self.words = {*filter(None, map(short_name, relations))}
        self.longest = max((word.count("_") + 1 for word in self.words), default=1)

    def joined(self, outline: Words) -> Words:
        words = []
        start = 0
        while start < len(outline):
            ends = range(min(start + self.longest, len(outline)), start + 1, -1)
            end = next((end for end in ends if "_".join(outline[start:end]) in self.words), start + 1)
            words.append("_".join(outline[start:end]))
            start = end
        return tuple(words)


def views_of(outline: Words) -> list[Words]:
    """The outline as the walk from each of its topics reads it."""
    places = [place for place, word in enumerate(outline) if word == TOPIC]
    return [
        tuple(OTHER_TOPIC if place in places and place != own else word for place, word in enumerate(outline))
        for own in places
    ]
