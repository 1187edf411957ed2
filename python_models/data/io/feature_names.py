"""Joins a table's images or videos to features by name, where no checksum can."""

import functools
import os
from collections import Counter
from collections.abc import Collection, Container, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from ...core.errors import InputError
from .cache import file_stamp
from .question_tables import Row, find_table, read_questions, refuse_rows


def _spellings(name: str) -> list[str]:
    path = PurePosixPath(name)
    return [name, str(path.with_suffix("")), path.stem]


@functools.lru_cache(maxsize=8)  # `predict` asks once for each image or video
def _names_in(table: Path, stamp: object) -> frozenset[str]:
    """`stamp` only keeps the cache from answering for a table that has changed."""
    return frozenset(row.name for row in read_questions(table) if row.name)


def names_in_tables(folder: Path) -> set[str]:
    names: set[str] = set()
    for split in ("train", "val", "test"):
        with suppress(InputError):  # another split's faults are reported when it is read
            if table := find_table(folder, split):
                names |= _names_in(table, file_stamp(table))
    return names


def stored_name(folder: Path, given: Path, offered: Container[str]) -> str | None:
    """The name among those `offered` of the image or video that a query names, by its path or that name.

    Only a file of the folder's tables may go by less than its whole path. Any other that is called
    `0.png` too is another picture, and the stored features of `0` would answer about the wrong one.
    """
    in_tables = names_in_tables(folder)
    from_folder = Path(os.path.relpath(given, folder)).as_posix()
    for name in (from_folder, given.as_posix()):
        if name in in_tables:
            return next((spelling for spelling in _spellings(name) if spelling in offered), None)
    return given.as_posix() if given.as_posix() in offered else None


def match_by_name(folder: Path, names: Collection[str], offered: Container[str]) -> dict[str, str]:
    """For features that do not say what they were made from: each path's name among those `offered`.

    A shortened name counts only if it fits no other file in any of the folder's tables: the features
    named `0` are not those of both `train/0.png` and `val/0.png`.
    """
    known = names_in_tables(folder).union(names)
    uses = Counter(spelling for name in known for spelling in set(_spellings(name)))
    fitting = {name: [own for own in _spellings(name) if own in offered and uses[own] == 1] for name in known}
    return {name: fitting[name][0] for name in names if fitting[name]}


def require_match(
    folder: Path, rows: Sequence[Row], offered: Container[str], source: object
) -> dict[str, str]:
    """As `match_by_name`, but refuses the rows for which `source` offers nothing."""
    found = match_by_name(folder, [row.name for row in rows], offered)
    refuse_rows(
        [f"{row.where}: {source} has no features of {row.name}" for row in rows if row.name not in found]
    )
    return found
