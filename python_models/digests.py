"""Checksums of data as it was parsed, so that a moved, packed or saved-again copy has the same one."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import numpy as np

_MOST_SAMPLED = 256
_MOST_NUMBERS = 2**27  # 512 MiB in float32, which take a few seconds to read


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


def feature_digests(
    part: str, names: Sequence[str], checksum_of: Callable[[str], str], numbers_each: int
) -> dict[str, str]:
    """The checksums of those images' or videos' features, for a run to record as `part`.

    Reading a benchmark's features would take minutes, so `part` covers a few hundred, evenly spread.
    The others get a checksum too, if they are quick to read.
    """
    places = np.linspace(0, len(names) - 1, min(len(names), _MOST_SAMPLED))
    sampled = [names[round(place)] for place in places]
    found = {part: digest([checksum_of(name) for name in sampled])}
    others = sorted(set(names).difference(sampled))
    if others and len(others) * numbers_each <= _MOST_NUMBERS:
        found[f"other {part}"] = digest([checksum_of(name) for name in others])
    return found
