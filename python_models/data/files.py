"""Finds and decodes JSON files, gzipped or not."""

import gzip
import json
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from ..errors import InputError, MissingSplit

T = TypeVar("T")
_SEARCH_DEPTH = 2


def read_utf8(path: Path) -> bytes:
    try:
        data = path.read_bytes()
        if data[:2] == b"\x1f\x8b":
            data = gzip.decompress(data)
        encoding = json.detect_encoding(data)
        data = data if encoding == "utf-8" else data.decode(encoding).encode()
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from error
    if not data or data.isspace():
        raise InputError(f"{path}: the file is empty")
    return data


def decode(data: Any, layout: type[T], where: object) -> T:
    """Numbers that were saved as text are read as numbers."""
    try:
        return msgspec.json.decode(data, type=layout, strict=False)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"{where}: {error}") from error


def read_json(path: Path, layout: type[T]) -> T:
    return decode(read_utf8(path), layout, path)


def decode_each(records: Iterable[Any], layout: type[T], where: str) -> Iterator[T]:
    """One record at a time, which keeps memory low and lets an error name the record."""
    for index, record in enumerate(records):
        yield decode(record, layout, f"{where} {index}")


def find_files(folder: Path, name: str) -> list[Path]:
    """Files in or just below `folder` whose name matches, in any letter case, gzipped or not."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    pattern, found = re.compile(rf"({name})(\.gz)?", re.IGNORECASE), {}
    for root, folders, files in os.walk(folder, followlinks=True):
        deeper = len(Path(root).relative_to(folder).parts) < _SEARCH_DEPTH
        folders[:] = [f for f in folders if deeper and f != "images" and not f.startswith((".", "__"))]
        for file in sorted(files, reverse=True):  # an unpacked copy comes last, and wins
            if not file.startswith(".") and (match := pattern.fullmatch(file)):
                found[root, match[1].lower()] = Path(root, file)
    return sorted(found.values())


def find_file(folder: Path, name: str, described: str) -> Path:
    found = find_files(folder, name)
    if not found:
        raise MissingSplit(f"{folder} has no {described}")
    if len(found) > 1:
        raise InputError(f"{folder} has more than one {described}: {found[0]} and {found[1]}")
    return found[0]
