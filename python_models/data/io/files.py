"""Finds, reads and writes files."""

import gzip
import json
import math
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeVar, cast

import msgspec
from charset_normalizer import from_bytes

from ...errors import InputError, MissingSplit

T = TypeVar("T")
_SEARCH_DEPTH = 2
_ENCODINGS = ["ascii", "utf_8", "utf_16", "cp1252"]


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    """Unpacks gzip whatever the file's name, and turns a failure to read into a message."""
    try:
        with path.open("rb") as file:
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if file.peek(2)[:2] == b"\x1f\x8b" else file
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def read_utf8(path: Path) -> bytes:
    """JSON, in any of the encodings that its standard allows."""
    with opened(path) as file:
        data = file.read()
        encoding = json.detect_encoding(data)
        data = data if encoding == "utf-8" else data.decode(encoding).encode()
    if not data or data.isspace():
        raise InputError(f"{path}: the file is empty")
    return data


def read_text(path: Path) -> str:
    """Text in UTF-8, UTF-16 or Windows-1252, with its line ends as `\\n`."""
    with opened(path) as file:
        fits = from_bytes(file.read(), cp_isolation=_ENCODINGS, threshold=math.inf)
    # Valid UTF-8 is UTF-8, however unlike a language it looks.
    found = next((fit for fit in fits if "utf_8" in fit.could_be_from_charset), fits.best())
    if found is None:
        raise InputError(f"{path}: this is not text in UTF-8, UTF-16 or Windows-1252")
    return re.sub(r"\r+\n?", "\n", str(found))


def text_start(path: Path) -> str:
    """Enough of a file, however large, to tell its format by."""
    with opened(path) as file:
        start = file.read(2**16)
    return start.decode(json.detect_encoding(start), "replace").replace("\r\n", "\n").replace("\r", "\n")


def decode(data: Any, layout: type[T], where: object) -> T:
    """Numbers that were saved as text are read as numbers."""
    try:
        return msgspec.json.decode(data, type=layout, strict=False)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"{where}: {error}") from error


def read_json(path: Path, layout: type[T]) -> T:
    return decode(read_utf8(path), layout, path)


def read_json_lines(path: Path, layout: type[T]) -> Iterator[tuple[str, T]]:
    """Each record, with its place for messages."""
    for number, line in enumerate(read_utf8(path).splitlines(), 1):
        if line.strip():
            where = f"{path}: line {number}"
            yield where, decode(line, layout, where)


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


@contextmanager
def replacing(path: Path, suffix: str = "partial") -> Iterator[Path]:
    """Gives a place to write, which takes the name `path` only once it is whole and on the disk."""
    partial = path.with_name(f"{path.name}.{suffix}")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}; what was saved before is intact") from error
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, data: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(data)
