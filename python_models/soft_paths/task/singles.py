"""Which descriptions in a count or a yes-or-no question about one's own graph are meant for one node.

Grammar does not say: "the node that feeds A" is one in "Is ... full?", and any number in "How many...?".
So a description is meant for one node if it fitted exactly one in training's questions of that wording.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from statistics import fmean

from .routes import Account

_PLACES = "where the path starts", "what the path leads to", "where the path ends"  # see `Journey.described`
_LEAST_CASES = 30
_ALWAYS = 0.99  # a trained model still misreads a few


def _sizes(outline: Sequence[str], account: Account) -> Iterator[tuple[str, str, int]]:
    """A key for each description under each trait of the wording, with its place and how many nodes fit."""
    head = account.choices.get("head")
    if head in ("exist", "count"):
        for trait in ("any", f"{' '.join(outline[:2])} ...", f"... {outline[-1]}"):
            for place, size in zip(_PLACES, account.fitting, strict=False):
                yield f"{head}: {trait}: {place}", place, size


def find_singles(read: Iterable[tuple[Sequence[str], Account]]) -> list[str]:
    """From training questions' outlines, and how the trained model read them."""
    is_single = defaultdict(list)
    for outline, account in read:
        for key, _, size in _sizes(outline, account):
            is_single[key].append(size == 1)
    return sorted(key for key, own in is_single.items() if len(own) >= _LEAST_CASES and fmean(own) >= _ALWAYS)


def doubts(outline: Sequence[str], account: Account, singles: Collection[str]) -> Iterator[str]:
    for key, place, size in _sizes(outline, account):
        if size != 1 and key in singles:
            fit = f"several nodes ({size}) fit" if size else "no node fits"
            yield f"{fit} the description of {place}, which should single out one"
