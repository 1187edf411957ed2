"""Tables with a header, whatever their separator."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from ...errors import InputError
from .files import read_text

T = TypeVar("T")
_MOST_TITLE_LINES = 20


def find_header(text: str, columns: Collection[str]) -> int | None:
    """The number, from 0, of the first line that names all those columns."""
    for number, line in enumerate(text.split("\n", _MOST_TITLE_LINES + 1)[: _MOST_TITLE_LINES + 1]):
        if set(columns) <= {cell.strip("\"' ") for cell in re.split(r"[\t,;|]", line.lower())}:
            return number
    return None


def read_table(path: Path, layout: type[T]) -> Iterator[tuple[str, T]]:
    """Each row, with its place for messages. `layout` is a struct whose fields name the columns."""
    text, required = read_text(path), [f.name for f in msgspec.structs.fields(layout) if f.required]  # type: ignore[arg-type]
    if (first := find_header(text, required)) is None:
        raise InputError(f"{path}: there is no header with the columns {', '.join(required)}")
    text, where = text.split("\n", first)[-1], f"{path}: line {first + 1}"
    try:
        separator = csv.Sniffer().sniff(text.partition("\n")[0], "\t,;|").delimiter
        rows = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
        names = [name.strip().lower() for name in next(rows)]
        width = max(column for column, name in enumerate(names, 1) if name)
        for row in rows:
            where, cells = f"{path}: line {first + rows.line_num}", [cell.strip() for cell in row]
            if not any(cells):
                continue
            if len(cells) < width or any(cells[width:]):
                raise InputError(f"{where} has {len(cells)} fields, and the header {width}")
            filled = {name: cell for name, cell in zip(names, cells, strict=False) if cell}
            yield where, msgspec.convert(filled, layout, strict=False)
    except (csv.Error, msgspec.ValidationError) as error:
        raise InputError(f"{where}: {error}") from error
