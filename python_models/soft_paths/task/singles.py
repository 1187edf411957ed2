"""Which descriptions in a count or a yes-or-no question about one's own graph are meant for one node.

Grammar does not say: "the node that feeds A" is one in "Is ... full?", and any number in "How many...?".
So a description is meant for one node if it fitted exactly one in training's questions of that wording.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from statistics import fmean

import numpy as np

from ...data.graph.graphs import Scene
from .routes import WAYS, Account, Route

_START = "where the path starts"
_END = "what the path leads to"
_LEAST_CASES = 30
# A trained model misreads a few starts. An end needs more proof, as in a sparse graph most are single.
_LEAST_SHARE = {_START: 0.9, _END: 0.99}
_IDLE_ACTIONS = {"stay", *(f"move: {way} any" for way in WAYS)}


def _fitting(route: Route, scene: Scene) -> dict[str, int]:
    """How many nodes start the path, and how many its relations lead to, whatever is asked of those."""
    hops = route.actions[1:]
    while hops and hops[-1] in _IDLE_ACTIONS:
        hops.pop()
    nodes = set(np.flatnonzero(route.mass[0] > 0.5).tolist())
    if not hops:  # the start is then what is asked about
        return {}
    if len(nodes) != 1:
        return {_START: len(nodes)}
    along, against, either = WAYS
    steps = defaultdict(list)
    for source, target, name in scene.relations:
        steps[f"move: {along} {name}"].append((source, target))
        steps[f"move: {against} {name}"].append((target, source))
        steps[f"move: {either} {name}"] += [(source, target), (target, source)]
    if not steps.keys() >= set(hops):
        return {_START: 1}
    for hop in hops:
        nodes = {there for here, there in steps[hop] if here in nodes}
    return {_START: 1, _END: len(nodes)}


def _sizes(outline: Sequence[str], account: Account, scene: Scene) -> Iterator[tuple[str, str, int]]:
    """A key for each description under each trait of the wording, with its place and how many nodes fit."""
    head = account.choices.get("head")
    if head in ("exist", "count"):
        for place, size in _fitting(account.routes[0], scene).items():
            for trait in ("any", f"{' '.join(outline[:2])} ...", f"... {outline[-1]}"):
                yield f"{head}: {trait}: {place}", place, size


def find_singles(read: Iterable[tuple[Sequence[str], Account, Scene]]) -> list[str]:
    """From training questions' outlines, how the trained model read them, and their graphs."""
    is_single = defaultdict(list)
    for question in read:
        for key, place, size in _sizes(*question):
            is_single[key, place].append(size == 1)
    return sorted(
        key
        for (key, place), cases in is_single.items()
        if len(cases) >= _LEAST_CASES and fmean(cases) >= _LEAST_SHARE[place]
    )


def doubts(outline: Sequence[str], account: Account, scene: Scene, singles: Collection[str]) -> Iterator[str]:
    for key, place, size in _sizes(outline, account, scene):
        if size != 1 and key in singles:
            fit = f"several nodes ({size}) fit" if size else "no node fits"
            yield f"{fit} the description of {place}, which should single out one"
