"""Joins a table's images or videos to features by name, where no checksum can."""

from collections import Counter
from collections.abc import Collection, Container, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from ...errors import InputError
from .question_tables import Row, find_table, read_questions, refuse_rows


def _spellings(name: str) -> list[str]:
    path = PurePosixPath(name)
    return [name, str(path.with_suffix("")), path.stem]


def match_by_name(folder: Path, names: Collection[str], offered: Container[str]) -> dict[str, str]:
    """For features that do not say what they were made from: each path's name among those `offered`.

    A shortened name counts only if it fits no other file in any of the folder's tables: the features
    named `0` are not those of both `train/0.png` and `val/0.png`.
    """
    known = set(names)
    for split in ("train", "val", "test"):
        with suppress(InputError):  # another split's faults are reported when it is read
            path = find_table(folder, split)
            known.update(row.name for row in (read_questions(path) if path else ()) if row.name)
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
