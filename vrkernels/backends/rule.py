"""A rule: which backends suit the calls whose sizes meet a condition."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

Sizes = Mapping[str, int]
# All of its limits must hold. A limit is a size's name, whether that size must be above the bound
# or else at most that, and the bound.
Condition = tuple[tuple[str, bool, int], ...]


class Rule(NamedTuple):
    """A call follows the first rule whose condition it meets. An operator's last rule has none."""

    condition: Condition
    backends: tuple[str, ...]  # the first that can run is taken, or else the reference
    reason: str


def when(text: str) -> Condition:
    """Reads a condition such as `d <= 16 and rows > 2_048`."""
    limits = (part.split() for part in text.split(" and "))
    return tuple((name, {">": True, "<=": False}[sign], int(bound)) for name, sign, bound in limits)


def as_text(condition: Condition) -> str:
    """Names each size once, with its tightest limits."""
    parts = []
    for name in dict.fromkeys(size for size, _, _ in condition):
        low = max((bound for size, above, bound in condition if size == name and above), default=None)
        high = min((bound for size, above, bound in condition if size == name and not above), default=None)
        if high is None:
            parts.append(f"{name} > {low:,}")
        else:
            parts.append(f"{name} <= {high:,}" if low is None else f"{low:,} < {name} <= {high:,}")
    return " and ".join(parts)


def holds(condition: Condition, sizes: Sizes) -> bool:
    for name, above, bound in condition:
        if sizes[name] <= bound if above else sizes[name] > bound:
            return False
    return True


def first_match(conditions: Sequence[Condition], sizes: Sizes) -> int:
    """The place of the first that holds, or else their number."""
    for index, condition in enumerate(conditions):
        if holds(condition, sizes):
            return index
    return len(conditions)
