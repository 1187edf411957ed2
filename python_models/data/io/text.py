"""Turns a file's bytes into text. Every reader of text comes through here."""

import codecs
import io
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from ...core.errors import InputError
from .gzipped import opened, read_bytes

_START_BYTES = 2**16
_LINE_END = re.compile(r"\r(?:\r?\n)?")  # Python's csv module leaves \r\r\n on Windows
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")
named_encoding: ContextVar[str | None] = ContextVar("named_encoding", default=None)


@contextmanager
def reading_as(encoding: str | None) -> Iterator[None]:
    """Within the block, files that are not Unicode are read in `encoding`. It is never guessed."""
    try:
        "".encode(encoding or "utf-8")
    except (LookupError, TypeError, ValueError):
        raise InputError(f"there is no encoding {encoding!r}; an example is windows-1252") from None
    token = named_encoding.set(encoding or named_encoding.get())
    try:
        yield
    finally:
        named_encoding.reset(token)


def _decoded(data: bytes, unicode_form: str, path: Path, first_line: int = 1) -> str:
    """A folder may mix the two kinds of file, as a spreadsheet's table lies beside JSON in UTF-8."""
    for encoding in filter(None, (unicode_form, named_encoding.get())):
        try:
            return data.decode(encoding)
        except UnicodeDecodeError as error:
            before = _LINE_END.sub("\n", error.object[: error.start].decode(encoding, "replace"))
            line = first_line + before.count("\n")
            problem = f"{path}: line {line} is not {encoding.removesuffix('-sig').upper()}"
    raise InputError(
        f'{problem}; save the file as "CSV UTF-8" or UTF-8, or name its encoding, '
        "as in --encoding windows-1252"
    )


def read_text(path: Path) -> str:
    """The whole file, with its line ends as `\\n`."""
    data = read_bytes(path)
    text = _decoded(data, json.detect_encoding(data), path)
    if "\0" in text[:_START_BYTES]:
        raise InputError(f"{path} is not text; save it as UTF-8")
    # On a gigabyte of JSON, looking for the letter is much quicker than running the pattern.
    return _LINE_END.sub("\n", text) if "\r" in text else text


def _start(path: Path) -> bytes:
    with opened(path) as file:
        return file.read(_START_BYTES)


def text_start(path: Path) -> str:
    """Enough of a file, however large, to tell its format by. Its reader will refuse any stray bytes."""
    start = _start(path)
    return _LINE_END.sub(
        "\n", codecs.getincrementaldecoder(json.detect_encoding(start))("replace").decode(start)
    )


def stream_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The numbered lines of a file too large to hold."""
    unicode_form = json.detect_encoding(_start(path))
    with opened(path) as file:
        for number, line in enumerate(io.TextIOWrapper(file, unicode_form, "surrogateescape"), 1):
            if not line.isascii() and _UNDECODED_BYTE.search(line):
                line = _decoded(line.encode(errors="surrogateescape"), "utf-8", path, number)
            yield number, line
