"""Finds files, and reads JSON."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from ...core.errors import InputError, MissingSplit
from .text import read_text

T = TypeVar("T")
_SEARCH_DEPTH = 2
_MOST_CHECKED_LETTERS = 2**24  # beyond them, a file is a benchmark's, and reading it twice takes long
_PICTURE_FOLDER = "images"  # never searched, as a benchmark's holds a hundred thousand files


def decode(data: Any, layout: type[T], where: object) -> T:
    """JSON, checked against the type `layout`. Numbers that were saved as text are read as numbers."""
    try:
        return msgspec.json.decode(data, type=layout, strict=False)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"{where}: {error}") from error


def standard_json(text: str, where: object) -> str:
    """Refuses a repeated key, of which readers keep the last. NaN, Python's missing value, becomes null."""
    constants = []

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
            raise InputError(f"{where}: the key {key!r} is there twice in one object")
        return found

    def missing(constant: str) -> None:
        if constant != "NaN":
            raise InputError(f"{where}: numbers must be finite, not {constant}")
        constants.append(constant)

    if len(text) > _MOST_CHECKED_LETTERS:
        return text
    try:
        content = json.loads(text, object_pairs_hook=unique, parse_constant=missing)
    except InputError:
        raise
    except (ValueError, RecursionError):  # `decode` says what is wrong
        return text
    return json.dumps(content) if constants else text


def read_json_text(path: Path) -> str:
    """The file's text, which must not be blank."""
    text = read_text(path)
    if not text or text.isspace():
        raise InputError(f"{path}: the file is empty")
    return text


def read_json(path: Path, layout: type[T]) -> T:
    """The file's content, checked against the type `layout`."""
    return decode(standard_json(read_json_text(path), path), layout, path)


def read_json_lines(path: Path, layout: type[T]) -> Iterator[tuple[str, T]]:
    """Each record, with its place for messages."""
    text = read_json_text(path)
    is_checked = len(text) <= _MOST_CHECKED_LETTERS
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            where = f"{path}: line {number}"
            yield where, decode(standard_json(line, where) if is_checked else line, layout, where)


def decode_each(records: Iterable[Any], layout: type[T], where: str) -> Iterator[T]:
    """One record at a time, which keeps memory low and lets an error name the record."""
    for index, record in enumerate(records):
        yield decode(record, layout, f"{where} {index}")


def _is_searched(folder_name: str) -> bool:
    return folder_name != _PICTURE_FOLDER and not folder_name.startswith((".", "__"))


def find_files(folder: Path, name: str, depth: int = _SEARCH_DEPTH) -> list[Path]:
    """Files to `depth` levels below `folder` whose name matches, in any letter case, gzipped or not."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    pattern = re.compile(rf"({name})(\.gz)?", re.IGNORECASE)
    found = {}
    for root, folders, files in os.walk(folder, followlinks=True):
        goes_deeper = len(Path(root).relative_to(folder).parts) < depth
        folders[:] = filter(_is_searched, folders) if goes_deeper else []
        for file in sorted(files, reverse=True):  # an unpacked copy comes last, and wins
            if not file.startswith(".") and (match := pattern.fullmatch(file)):
                found[root, match[1].lower()] = Path(root, file)
    return sorted(found.values())


def find_file(folder: Path, name: str, described: str) -> Path:
    """The one file whose name matches. `described` is what a message calls it."""
    return only_file(find_files(folder, name), folder, described)


def find_optional_file(folder: Path, name: str, described: str) -> Path | None:
    """As `find_file`, but None if there is no such file."""
    found = find_files(folder, name)
    return only_file(found, folder, described) if found else None


def only_file(found: list[Path], folder: Path, described: str) -> Path:
    """Refuses to choose among several. Finding none raises `MissingSplit`."""
    if not found:
        raise MissingSplit(f"{folder} has no {described}")
    if len(found) > 1:
        raise InputError(f"{folder} has more than one {described}: {found[0]} and {found[1]}")
    return found[0]
