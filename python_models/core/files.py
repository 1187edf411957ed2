"""Writes files so that neither an interruption nor a full disk loses the older one."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from vrkernels import _files

from .errors import InputError


@contextmanager
def _named_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = error.strerror or error
        raise InputError(f"cannot write {path}: {cause}; what was saved before is intact") from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a place to write, which becomes `path` once it is whole."""
    with _named_write_errors(path), _files.replacing(path) as draft:
        yield draft


def write_atomically(path: Path, data: bytes) -> None:
    with _named_write_errors(path):
        _files.write_atomically(path, data)
