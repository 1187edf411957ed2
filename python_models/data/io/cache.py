"""Keeps parsed question files and the checksums of media, so that a second start is quick."""

import array
import contextlib
import gzip
import hashlib
import io
import os
import pickle
import sqlite3
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import diskcache
from tqdm import tqdm

from vrkernels._files import cache_folder

from ...core.errors import InputError
from .files import find_files
from .pickles import unpickle
from .text import named_encoding

T = TypeVar("T")
_LEAST_BYTES = 2**22  # smaller folders parse in a moment
_MOST_BYTES = 2**33  # beyond them, the oldest entries go
_FAULTS = OSError, sqlite3.Error, diskcache.Timeout, InputError  # each costs only time
# What a pickle of `array.array` refers to: the class, and the function that rebuilds one.
_ARRAYS = array.array, array.array("i").__reduce_ex__(pickle.HIGHEST_PROTOCOL)[0]


def file_stamp(path: Path) -> tuple[str, int, int, int]:
    """The file's path, size and times, which change whenever its content does."""
    stat = path.stat()
    return os.path.abspath(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


class _BytesOnly(diskcache.Disk):
    """The library would unpickle an entry that asks for it, and so run whatever that names."""

    def fetch(self, mode: int, filename: str | None, value: Any, read: bool) -> Any:
        return None if mode == diskcache.core.MODE_PICKLE else super().fetch(mode, filename, value, read)


def _store() -> diskcache.Cache:
    return diskcache.Cache(os.fspath(cache_folder() / "parsed"), disk=_BytesOnly, size_limit=_MOST_BYTES)


def _read(key: str, classes: Iterable[Any] = ()) -> dict[Any, Any]:
    """Empty if the entry is missing or damaged."""
    with contextlib.suppress(*_FAULTS), _store() as store:
        return unpickle(gzip.GzipFile(fileobj=io.BytesIO(store.get(key))), key, (*classes, *_ARRAYS))
    return {}


def _write(key: str, content: dict[Any, Any]) -> None:
    with contextlib.suppress(*_FAULTS), _store() as store:
        # gzip is there for its checksum, and packs nothing.
        store[key] = gzip.compress(pickle.dumps(content, pickle.HIGHEST_PROTOCOL), compresslevel=0)


def cached(folder: Path, what: str, build: Callable[[], T], classes: Iterable[Any]) -> T:
    """`build()` may read the JSON files in `folder`, and gives arrays, plain values and `classes`.

    An entry lasts until one of those files changes, or the zoo's source does.
    """
    stamps = [file_stamp(path) for path in find_files(folder.resolve(), r".+\.json")]
    if sum(size for _, size, *_ in stamps) < _LEAST_BYTES:
        return build()
    sources = sorted(Path(__file__).parents[2].rglob("*.py"))
    stamps += map(file_stamp, sources)
    key = ascii((folder.resolve(), what, named_encoding.get()))
    if (found := _read(key, classes)).get("stamps") == stamps:
        return found["value"]
    value = build()
    _write(key, {"stamps": stamps, "value": value})
    return value


def _file_digest(path: Path) -> str:
    total = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            total.update(block)
    return total.hexdigest()[:32]


def file_digests(folder: Path, paths: Iterable[Path]) -> dict[Path, str]:
    """The checksum of each file that can be opened. Large sets are remembered for `folder`."""
    key = ascii((folder.resolve(), "digests"))
    known = _read(key)  # a file's stamp and checksum, by its path
    digests = {}
    bytes_read = 0
    for path in tqdm(paths, "checking", unit=" files", delay=2, leave=False, disable=None):
        with contextlib.suppress(OSError):
            stamp = file_stamp(path)
            name, size, *_ = stamp
            if name not in known or known[name][0] != stamp:
                known[name] = stamp, _file_digest(path)
                bytes_read += size
            digests[path] = known[name][1]
    if bytes_read >= _LEAST_BYTES:
        _write(key, known)
    return digests
