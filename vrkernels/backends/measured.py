"""Turns the timings of `vrkernels tune` into rules, which outrank the shipped ones.

The shipped rules divide an operator's calls into kinds, such as those of a high rank and the rest.
A timing speaks for the calls of its own kind that are within `REACH` of it in every size. Where
several do, the nearest decides.
"""

import itertools
import math
from collections.abc import Iterator

from ..profiles import WRONG, Timing
from .rule import Condition, Rule, Sizes, holds
from .shipped import SIZES

REACH = 10  # a factor, either way


def sizes_of(operator: str, timing: Timing) -> Sizes:
    items, width, *_ = SIZES[operator]
    return {items: timing["items"], width: timing["width"], **timing.get("other_sizes", {})}


def wrong_backends(timings: list[Timing]) -> set[str]:
    return {name for timing in timings for name, why in timing["problems"].items() if why.startswith(WRONG)}


def _reason(timing: Timing) -> str:
    times = [f"{backend} {ms:.3g} ms" for backend, ms in timing["ms"].items()]
    problems = [f"{backend} {problem}" for backend, problem in timing["problems"].items()]
    return f"tuned at {timing['shape']}: {', '.join(times + problems)}, as measured for the profile"


def _within_reach(sizes: Sizes) -> Condition:
    lower = [(name, True, (size - 1) // REACH) for name, size in sizes.items() if size > REACH]
    upper = [(name, False, max(size, 1) * REACH) for name, size in sizes.items()]
    return (*lower, *upper)


def _widest_gap(points: list[Sizes]) -> tuple[str, int] | None:
    """The size in which neighbouring points differ by the largest ratio, and the middle of that gap."""
    gaps = []
    for name in points[0]:
        if all(name in point for point in points):
            for low, high in itertools.pairwise(sorted({point[name] for point in points})):
                gaps.append(((high + 1) / (low + 1), name, math.isqrt(low * high)))
    return max(gaps)[1:] if gaps else None


def _cells(placed: list[tuple[Sizes, Timing]]) -> Iterator[tuple[Condition, Sizes, Timing]]:
    """Cuts the space of sizes until each part holds one timing. Of two at one point, the later stays."""
    gap = _widest_gap([sizes for sizes, _ in placed])
    if gap is None:
        yield (), *placed[-1]
        return
    name, middle = gap
    for above in (False, True):
        side = [(sizes, timing) for sizes, timing in placed if (sizes[name] > middle) == above]
        for condition, sizes, timing in _cells(side):
            yield ((name, above, middle), *condition), sizes, timing


def _is_of_kind(sizes: Sizes, rule: Rule) -> bool:
    return all(name in sizes for name, _, _ in rule.condition) and holds(rule.condition, sizes)


def _without(wrong: set[str], rule: Rule) -> Rule:
    if wrong.isdisjoint(rule.backends):
        return rule
    trusted = tuple(name for name in rule.backends if name not in wrong)
    return Rule(rule.condition, trusted, f"`vrkernels tune` found {' and '.join(sorted(wrong))} to be wrong")


def laid_over(shipped: tuple[Rule, ...], operator: str, timings: list[Timing]) -> tuple[Rule, ...]:
    """Each shipped rule, after the timings of its kind. A backend that was ever wrong is in no rule."""
    wrong = wrong_backends(timings)
    unplaced = [(sizes_of(operator, timing), timing) for timing in timings]
    rules = []
    for rule in shipped:
        alike = [each for each in unplaced if _is_of_kind(each[0], rule)]
        unplaced = [each for each in unplaced if each not in alike]
        for cell, sizes, timing in _cells(alike) if alike else ():
            backends = () if timing["backend"] == "reference" else (timing["backend"],)
            rules.append(Rule((*cell, *rule.condition, *_within_reach(sizes)), backends, _reason(timing)))
        rules.append(rule)
    return tuple(_without(wrong, rule) for rule in rules)
