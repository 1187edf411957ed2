"""Turns a file's bytes into text. Every reader of text comes through here."""

import io
import json
import re
from collections.abc import Iterator
from pathlib import Path

from bs4 import UnicodeDammit

from ...errors import InputError
from .gzipped import opened

_START_BYTES = 2**16
_LINE_END = re.compile(r"\r(?:\r?\n)?")  # Python's csv module leaves \r\r\n on Windows
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")


def _decoded(data: bytes) -> UnicodeDammit:
    """In the Unicode encoding that the first bytes show, UTF-8 by default, or else in Windows-1252."""
    data = data or b"\n"  # empty bytes would log a warning
    return UnicodeDammit(data, user_encodings=[json.detect_encoding(data), "windows-1252"])


def _start(path: Path) -> UnicodeDammit:
    with opened(path) as file:
        start = file.read(_START_BYTES)
    while len(start) > _START_BYTES // 2 and not start[-2:].isascii():
        start = start[:-4]  # so as not to end within a letter
    return _decoded(start)


def read_text(path: Path) -> str:
    """The whole file, with its line ends as `\\n`."""
    with opened(path) as file:
        text = _decoded(file.read()).unicode_markup or ""
    if "\0" in text[:_START_BYTES]:
        raise InputError(f"{path} is not text; save it as UTF-8")
    # On a gigabyte of JSON, looking for the letter is much quicker than running the pattern.
    return _LINE_END.sub("\n", text) if "\r" in text else text


def text_start(path: Path) -> str:
    """Enough of a file, however large, to tell its format by."""
    return _LINE_END.sub("\n", _start(path).unicode_markup or "")


def stream_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The numbered lines of a file too large to hold. Its start decides the encoding."""
    encoding = _start(path).original_encoding or "utf-8"
    with opened(path) as file:
        for number, line in enumerate(io.TextIOWrapper(file, encoding, "surrogateescape"), 1):
            if not line.isascii() and _UNDECODED_BYTE.search(line):
                raise InputError(f"{path}: line {number} is not {encoding}, as the file's start is")
            yield number, line.removeprefix("\ufeff")
