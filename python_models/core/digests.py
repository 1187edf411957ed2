"""Checksums of data as it was parsed, so that a moved, packed or saved-again copy has the same one."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import numpy as np
from tqdm import tqdm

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


def feature_digests(part: str, names: Sequence[str], checksum_of: Callable[[str], str]) -> dict[str, str]:
    """The checksums of all those images' or videos' features, for a run to record.

    `part` covers a few hundred of them, evenly spread, as older runs recorded no more than that.
    """
    places = np.linspace(0, len(names) - 1, min(len(names), _MOST_SAMPLED))
    sampled = [names[round(place)] for place in places]
    found = {part: digest([checksum_of(name) for name in sampled])}
    if others := sorted(set(names).difference(sampled)):
        shown = tqdm(others, f"checking {part}", delay=2, leave=False, disable=None)
        found[f"other {part}"] = digest([checksum_of(name) for name in shown])
    return found
