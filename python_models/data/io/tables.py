"""Tables with a header, whatever their separator, and tables of JSON lines."""

import csv
import io
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from ...core.errors import InputError
from .files import read_json_lines
from .text import read_text

T = TypeVar("T")
Cells = dict[str, str]  # a row's filled cells, by their column's name
LIST_SEPARATOR = "\x1f"  # joins the answers that a JSON line lists, as any visible mark may be in a name
_MOST_TITLE_LINES = 20
_LEAST_CELLS = 3  # of a line that looks like a row
_MOST_HEADER_LETTERS = 10_000
_SEPARATORS = "\t,;|"  # a tie goes to the tab, so a lone column's commas stay in its cells


class Header(NamedTuple):
    """Where a table's header is, and its columns' names in lower case."""

    line: int  # from 0
    separator: str
    names: list[str]

    def has(self, *columns: str) -> bool:
        return set(columns) <= set(self.names)


def _column_name(cell: str) -> str:
    return "_".join(cell.strip().strip("\"'#").lower().replace("-", " ").split())


def split_line(line: str, separator: str) -> list[str]:
    """One line's cells. It never raises, as the file may be no table at all."""
    line = line[:_MOST_HEADER_LETTERS].replace("\0", "")
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def find_header(text: str, columns: Collection[str]) -> Header:
    """The first of the top lines that names the most of those columns."""
    lines = text.split("\n", _MOST_TITLE_LINES + 1)[: _MOST_TITLE_LINES + 1]
    candidates = []
    for number, line in enumerate(lines):
        for separator in _SEPARATORS:
            names = [_column_name(cell) for cell in split_line(line, separator)]
            candidates.append(Header(number, separator, names))
    return max(candidates, key=lambda header: len(set(columns).intersection(header.names)))


def read_rows(
    path: Path, required: Collection[str], optional: Collection[str] = (), allow_short: bool = False
) -> tuple[Header, Iterator[tuple[int, Cells]]]:
    """The header, and each row with its line's number. A short row's last cells are empty, if allowed."""
    text = read_text(path)
    if not text.strip():
        raise InputError(f"{path}: the file is empty")
    header = find_header(text, [*required, *optional])
    if missing := [name for name in required if name not in header.names]:
        found = ", ".join(header.names)[:200]
        raise InputError(f"{path}: the header in row {header.line + 1} has no column {missing[0]}: {found}")
    if repeated := [name for name, count in Counter(header.names).items() if name and count > 1]:
        raise InputError(f"{path}: the header in row {header.line + 1} has the column {repeated[0]} twice")
    return header, _rows_below(header, text, path, allow_short)


def _hides_rows(row: list[str], lines: list[str], separator: str, width: int) -> bool:
    """Whether a quoted cell that spans `lines` looks like the rows between two stray quotes."""
    if width == 1 or not any(separator in cell and "\n" in cell for cell in row):
        return False
    if separator == "\t":  # which nobody types into a cell
        return True
    least = min(width, _LEAST_CELLS) - 1
    return all(line.count(separator) >= least for line in lines if line.strip())


def _records(header: Header, text: str, path: Path, width: int) -> Iterator[tuple[int, list[str]]]:
    """Each row below the header, with the line on which it begins, counted from 1 as an editor does."""
    lines = io.StringIO(text).readlines()
    start = header.line + 1
    while start < len(lines):
        rest = (lines[number] for number in range(start, len(lines)))
        reader = csv.reader(rest, delimiter=header.separator, skipinitialspace=True, strict=True)
        try:
            row = next(reader)
            end = start + reader.line_num
        except csv.Error as error:
            # Most programs write a TSV without quoting, so that a quote there is a part of the text.
            if header.separator != "\t" or reader.line_num > 1:
                raise InputError(f"{path}: line {start + 1}: {error}; check its quotes") from error
            row, end = lines[start].split("\t"), start + 1
        if _hides_rows(row, lines[start:end], header.separator, width):
            raise InputError(
                f"{path}: the quotes in lines {start + 1} and {end} make one cell of the rows between them; "
                'write a quote within a cell as "", and put quotes around that cell'
            )
        yield start + 1, row
        start = end


def _rows_below(header: Header, text: str, path: Path, allow_short: bool) -> Iterator[tuple[int, Cells]]:
    width = max(column for column, name in enumerate(header.names, 1) if name)
    for line, row in _records(header, text, path, width):
        cells = [cell.strip() for cell in row]
        is_header_again = [_column_name(cell) for cell in cells] == header.names
        if not any(cells) or is_header_again:
            continue
        if any(cells[width:]) or (len(cells) < width and not allow_short):
            hint = f"; put quotes around a cell with {header.separator!r}" if len(cells) > width else ""
            raise InputError(f"{path}: line {line} has {len(cells)} fields, and the header {width}{hint}")
        yield line, {name: cell for name, cell in zip(header.names, cells, strict=False) if cell}


def read_table(path: Path, layout: type[T]) -> Iterator[tuple[str, T]]:
    """Each row, with its place for messages. `layout` is a struct whose fields name the columns."""
    fields = msgspec.structs.fields(layout)  # type: ignore[arg-type]
    _, rows = read_rows(path, [field.name for field in fields if field.required])
    for line, cells in rows:
        where = f"{path}: line {line}"
        try:
            yield where, msgspec.convert(cells, layout, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(f"{where}: {error}") from error


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else str(value).strip()


def read_json_rows(path: Path, scalars: Collection[str]) -> Iterator[tuple[str, Cells]]:
    """JSON lines as rows, each with its place. The `scalars` columns must not hold lists or objects.

    Only a question that is about no image or video may list its answers.
    """
    for where, record in read_json_lines(path, dict[str, Any]):
        named = {_column_name(key): value for key, value in record.items()}
        if len(named) < len(record):
            raise InputError(f"{where} has a key twice, in different letter case or spacing")
        answers = named.get("answer")
        is_flat_list = isinstance(answers, list) and not any(isinstance(one, list | dict) for one in answers)
        if answers is not None and is_flat_list and not named.keys() & {"image", "video"}:
            named["answer"] = LIST_SEPARATOR.join(map(_cell, answers))
        for name in scalars:
            if isinstance(named.get(name), list | dict):
                raise InputError(f"{where}: {name} must be text or a number")
        yield where, {name: cell for name, value in named.items() if (cell := _cell(value))}
