"""A question's outline is its words, with a placeholder for each topic."""

from ....core.text import Words
from ....data.knowledge.topics import TOPIC

OTHER_TOPIC = "<other topic>"


def views_of(outline: Words) -> list[Words]:
    """The outline as the walk from each of its topics reads it."""
    places = [place for place, word in enumerate(outline) if word == TOPIC]
    return [
        tuple(OTHER_TOPIC if place in places and place != own else word for place, word in enumerate(outline))
        for own in places
    ]
