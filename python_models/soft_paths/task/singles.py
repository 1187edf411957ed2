"""Which descriptions in a count or a yes-or-no question about one's own graph are meant for one node.

Grammar does not say: "the node that feeds A" is one in "Is ... full?", and any number in "How many...?".
So a description is meant for one node if it fitted exactly one in training's questions of that wording.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from .routes import Account

START = "where the path starts"
BETWEEN = "a node on the way"
END = "what the path leads to"
MOST_STUDIED = 2000  # training questions
_LEAST_CASES = 30
# A trained model misreads a few starts. An end needs more proof, as in a sparse graph most are single.
_LEAST_SHARE = {START: 0.9, BETWEEN: 0.99, END: 0.99}


class Description(NamedTuple):
    key: str  # of its place, under one trait of the question's wording
    place: str
    size: int  # how many nodes fit it


def described(outline: Sequence[str], kind: str, place: str, size: int) -> Iterator[Description]:
    for trait in ("any", f"{' '.join(outline[:2])} ...", f"... {outline[-1]}"):
        yield Description(f"{kind}: {trait}: {place}", place, size)


def on_the_path(outline: Sequence[str], account: Account) -> Iterator[Description]:
    """Without a hop, the start is what is asked about."""
    head = account.choices.get("head")
    if head in ("exist", "count") and len(account.sizes) > 1:
        start, *between, end = account.sizes
        yield from described(outline, head, START, start)
        if start == 1:
            for size in between:
                yield from described(outline, head, BETWEEN, size)
            yield from described(outline, head, END, end)


def find_singles(descriptions: Iterable[Description]) -> list[str]:
    """From those of the training questions, as the trained model read them."""
    is_single = defaultdict(list)
    for key, place, size in descriptions:
        is_single[key, place].append(size == 1)
    return sorted(
        key
        for (key, place), cases in is_single.items()
        if len(cases) >= _LEAST_CASES and fmean(cases) >= _LEAST_SHARE[place]
    )


def doubts(descriptions: Iterable[Description], singles: Collection[str]) -> Iterator[str]:
    for key, place, size in descriptions:
        if size != 1 and key in singles:
            fit = f"several nodes ({size}) fit" if size else "no node fits"
            yield f"{fit} the description of {place}, which should single out one"
