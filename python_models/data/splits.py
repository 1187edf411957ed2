"""Divides data in ways that never change: not with the seed, the file's order or the machine."""

import math
import re
import zlib
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

from ..core.errors import InputError, MissingSplit, choices

_SPLIT_WORD = re.compile(r"(?<![a-z])(train|val|test)(?:ing|id|idation)?([ab]?)(?![a-z])")


def is_kept(index: int, fraction: float) -> bool:
    """Keeps `fraction` of a sequence, evenly spread and starting with its first item."""
    return math.ceil((index + 1) * fraction) > math.ceil(index * fraction)


def chosen_places(
    questions: Sequence[Any], groups: Collection[str], fraction: float, for_training: bool, where: str
) -> list[int]:
    """Of the questions in those `groups`, about that share of the images or videos, whatever their order."""
    if for_training:
        require_groups(groups, (group for question in questions for group in question.groups))
    media = sorted({question.medium for question in questions})
    kept = {name for index, name in enumerate(media) if is_kept(index, fraction)}
    places = [
        place
        for place, question in enumerate(questions)
        if question.medium in kept and (not groups or any(group in groups for group in question.groups))
    ]
    if not places:
        raise MissingSplit(f"{where} has no such questions")
    return places


def split_name(folder: Path | None, split: str) -> str:
    """For a message."""
    return f"the split {split!r} of {folder or 'the built-in task'}"


def require_groups(wanted: Collection[str], present: Iterable[str]) -> None:
    """A misspelt name among the setting `groups` would quietly leave its questions out."""
    offered = sorted(set(present))
    for group in wanted:
        if group not in offered:
            raise InputError(f"no training question is of the group {group!r}; {choices(group, offered)}")


def tenth_of(name: str) -> int:
    """Which of ten parts a name falls in."""
    return zlib.crc32(name.encode()) % 10


def splits_named(name: str) -> set[str]:
    """The splits that a file's name or path mentions, in lower case: `val` for `COCO_val2014_42`."""
    return {split + variant for split, variant in _SPLIT_WORD.findall(name.lower())}


def splits_of_file(path: Path, folder: Path) -> set[str]:
    """By its name, or else by its path within the data folder."""
    return splits_named(path.name) or splits_named(str(path.relative_to(folder)))


def files_for_split(paths: Sequence[Path], split: str, folder: Path) -> list[Path]:
    """Those that name the split, or else those that name none."""
    own = [path for path in paths if split.lower() in splits_of_file(path, folder)]
    return own or [path for path in paths if not splits_of_file(path, folder)]
