"""Which descriptions in a count or a yes-or-no question about one's own graph are meant for one node.

Grammar does not say: "the node that feeds A" is one in "Is ... full?", and any number in "How many...?".
So a description is meant for one node if it fitted exactly one in training's questions of that wording.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from .routes import Account
from .wording import count_plain_words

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
    words: int  # of its question, apart from names and values


def described(outline: Sequence[str], kind: str, place: str, size: int) -> Iterator[Description]:
    for trait in ("any", f"{' '.join(outline[:2])} ...", f"... {outline[-1]}"):
        yield Description(f"{kind}: {trait}: {place}", place, size, count_plain_words(outline))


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


def _of_length(key: str, words: int) -> str:
    return f"{key}, {words} words"


def _longest_that_fit_one(cases: Sequence[Description]) -> int:
    """The most words, up to which the questions show that the description is meant for one node."""
    for most in sorted({case.words for case in cases}, reverse=True):
        is_single = [case.size == 1 for case in cases if case.words <= most]
        if len(is_single) >= _LEAST_CASES and fmean(is_single) >= _LEAST_SHARE[cases[0].place]:
            return most
    return 0


def find_singles(descriptions: Iterable[Description]) -> list[str]:
    """From those of the training questions, as the trained model read them.

    A model that misreads long questions still shows what the short ones mean.
    """
    by_key = defaultdict(list)
    for description in descriptions:
        by_key[description.key].append(description)
    singles = []
    for key, cases in by_key.items():
        most = _longest_that_fit_one(cases)
        holds_for_all = most == max(case.words for case in cases)
        singles += [key] if holds_for_all else [_of_length(key, words) for words in range(1, most + 1)]
    return sorted(singles)


def doubts(descriptions: Iterable[Description], singles: Collection[str]) -> Iterator[str]:
    for key, place, size, words in descriptions:
        if size != 1 and (key in singles or _of_length(key, words) in singles):
            fit = f"several nodes ({size}) fit" if size else "no node fits"
            yield f"{fit} the description of {place}, which should single out one"
