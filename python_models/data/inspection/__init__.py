"""Recognises a data file by what it holds, reads all of it, and sums it up."""

from pathlib import Path

from ..io.gzipped import opened
from ..io.text import text_start
from . import binary_files, json_files, text_files
from .reports import Report

_BINARY = {
    b"\x89HDF": binary_files.hdf5,
    b"PK\x03\x04": binary_files.arrays,
    b"\x93NUM": binary_files.arrays,
    b"\x80": binary_files.pickled,
}


def inspect(path: Path) -> Report:
    """Always has `format` and `count`."""
    with opened(path) as file:
        start = file.read(4)
    for magic, reader in _BINARY.items():
        if start.startswith(magic):
            return reader(path)
    text = text_start(path).lstrip()
    return json_files.inspect(path) if text[:1] in ("{", "[") else text_files.inspect(path, text)
