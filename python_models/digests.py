"""Checksums of data as it was parsed, so that a moved, packed or saved-again copy has the same one."""

import hashlib
from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec
import numpy as np

T = TypeVar("T")
_MOST_SAMPLED = 256


def digest(*parts: Any) -> str:
    """Each part is an array, or anything that msgspec encodes."""
    total = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            total.update(f"{part.dtype}{part.shape}".encode())
            total.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            total.update(msgspec.json.encode(part, order="deterministic"))
    return total.hexdigest()[:32]


def sample(items: Sequence[T]) -> list[T]:
    """A few hundred at most, evenly spread: reading all of a feature file would take minutes."""
    places = np.linspace(0, len(items) - 1, min(len(items), _MOST_SAMPLED))
    return [items[round(place)] for place in places]
