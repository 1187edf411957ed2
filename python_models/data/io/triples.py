"""Files with one fact a line: a head, a relation and a tail."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...core.errors import InputError
from .files import find_files
from .text import read_text, text_start

ENDINGS = r"\.(?:tsv|csv|txt)"
_SEPARATORS = "\t|;,"
_SAMPLED_LINES = 200
_MOST_TITLE_LINES = 20
_COLUMN_NAMES = (
    ("head", "subject", "source", "from", "src", "h", "s", "entity1", "node1"),
    ("relation", "predicate", "relationship", "property", "type", "edge", "label", "rel", "r", "p"),
    ("tail", "object", "target", "to", "dst", "destination", "t", "o", "entity2", "node2"),
)


class _Layout(NamedTuple):
    separator: str
    first_line: int  # of facts, from 0
    header: list[str]
    columns: list[int]  # of the head, the relation and the tail


def is_triples_file(path: Path) -> bool:
    """By its ending, unless it holds JSON."""
    has_ending = re.search(rf"{ENDINGS}(\.gz)?$", path.name, re.IGNORECASE)
    return bool(has_ending) and not text_start(path).lstrip().startswith("{")


def find_shared_graph(folder: Path) -> Path | None:
    """The graph of all the folder's questions. MetaQA calls it `kb.txt`."""
    found = find_files(folder, rf"graph{ENDINGS}|kb\.txt", depth=0)
    if len(found) > 1:
        raise InputError(f"{folder} has both {found[0].name} and {found[1].name}; keep one")
    return found[0] if found else None


def _cells(line: str, separator: str) -> list[str]:
    """Without the empty cells that a spreadsheet leaves at a row's end."""
    cells = line.split(separator)
    if '"' in line:
        with suppress(csv.Error):  # the quote is then a part of a name
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True))
    while cells and not cells[-1].strip():
        cells.pop()
    return cells


def _separator(lines: list[str], path: Path) -> str:
    """The one that divides the most lines in three. Nobody types a tab into a name, so it wins a tie."""
    sample = lines[:: max(1, len(lines) // _SAMPLED_LINES)] + lines[:_SAMPLED_LINES]
    fits = {mark: sum(len(_cells(line, mark)) == 3 for line in sample) for mark in _SEPARATORS}
    best, *rivals = [mark for mark in _SEPARATORS if fits[mark] == max(fits.values())]
    if not fits[best]:
        raise InputError(
            f"{path} has no facts; a line needs a head, a relation and a tail, between tabs, commas, ; or |, "
            "and more columns need the header head, relation, tail"
        )
    if rivals and best != "\t":
        raise InputError(f"{path}: its separator could be {best!r} or {rivals[0]!r}; save it with tabs")
    return best


def _column_order(cells: list[str]) -> list[int] | None:
    """Where a header has the head, the relation and the tail. None for any other line."""
    names = [re.sub(r"[\s#_]", "", cell).lower() for cell in cells]
    # The clearer name wins, as beside `head` a column `source` says where a fact is from.
    places = [[names.index(name) for name in known if name in names] for known in _COLUMN_NAMES]
    return [found[0] for found in places] if all(places) else None


def _layout(lines: list[str], path: Path) -> _Layout:
    for number, line in enumerate(lines[:_MOST_TITLE_LINES], 1):
        for separator in _SEPARATORS:
            cells = _cells(line, separator)
            is_below_facts = any(len(_cells(above, separator)) == 3 for above in lines[: number - 1])
            if (order := _column_order(cells)) and not is_below_facts:
                return _Layout(separator, number, cells, order)
    return _Layout(_separator(lines, path), 0, [], [0, 1, 2])


def read_triples(path: Path) -> Iterator[tuple[str, str, str]]:
    """A header is optional. With one, a title may stand above it, and columns may be added or reordered."""
    lines = read_text(path).split("\n")
    separator, first, header, (head, relation, tail) = _layout(lines, path)
    widths = range(max(head, relation, tail) + 1, max(3, len(header)) + 1)
    for number, line in enumerate(lines[first:], first + 1):
        cells = _cells(line, separator)
        if not cells or cells == header:
            continue
        if len(cells) not in widths or not (
            cells[head].strip() and cells[relation].strip() and cells[tail].strip()
        ):
            raise InputError(
                f"{path}: line {number} is not a head, a relation and a tail between {separator!r}: "
                f"{line[:80]!r}; put quotes around a name with that mark, and a header below a title"
            )
        yield cells[head], cells[relation], cells[tail]
