"""Divides data in ways that never change: not with the seed, the file's order or the machine."""

import math
import zlib


def is_kept(index: int, fraction: float) -> bool:
    """Keeps `fraction` of a sequence, evenly spread and starting with its first item."""
    return math.ceil((index + 1) * fraction) > math.ceil(index * fraction)


def tenth_of(name: str) -> int:
    """Which of ten parts a name falls in."""
    return zlib.crc32(name.encode()) % 10
