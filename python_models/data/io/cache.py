"""Keeps parsed question files and the checksums of media, so that a second start is quick."""

import array
import contextlib
import gzip
import hashlib
import os
import pickle
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import platformdirs
from tqdm import tqdm

from ...core.errors import InputError
from .files import find_files, replacing
from .pickles import read_pickle
from .text import named_encoding

T = TypeVar("T")
_LEAST_BYTES = 2**22  # smaller folders parse in a moment
# What a pickle of `array.array` refers to: the class, and the function that rebuilds one.
_ARRAYS = array.array, array.array("i").__reduce_ex__(pickle.HIGHEST_PROTOCOL)[0]


def cache_folder() -> Path:
    """`VRKERNELS_CACHE`, or else the user's cache folder."""
    return Path(os.environ.get("VRKERNELS_CACHE") or platformdirs.user_cache_dir("vrkernels"))


def file_stamp(path: Path) -> tuple[str, int, int, int]:
    """The file's path, size and times, which change whenever its content does."""
    stat = path.stat()
    return os.path.abspath(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def _entry(folder: Path, what: str) -> Path:
    return cache_folder() / hashlib.sha256(repr((folder.resolve(), what)).encode()).hexdigest()[:32]


def _read(entry: Path, classes: Iterable[Any] = ()) -> dict[Any, Any]:
    """Empty if it is missing or damaged."""
    try:
        return read_pickle(entry, (*classes, *_ARRAYS))
    except InputError:
        return {}


def _write(entry: Path, content: dict[Any, Any]) -> None:
    with contextlib.suppress(OSError, InputError):  # a full disk costs only time
        entry.parent.mkdir(parents=True, exist_ok=True)
        # A run's processes all write this entry at once, so each has a file of its own.
        # gzip is there for its checksum, and packs nothing.
        with replacing(entry, str(os.getpid())) as partial, gzip.open(partial, "wb", compresslevel=0) as file:
            pickle.dump(content, file, pickle.HIGHEST_PROTOCOL)


def cached(folder: Path, what: str, build: Callable[[], T], classes: Iterable[Any]) -> T:
    """`build()` may read the JSON files in `folder`, and gives arrays, plain values and `classes`.

    An entry lasts until one of those files changes, or a reader's source does.
    """
    stamps = [file_stamp(path) for path in find_files(folder.resolve(), r".+\.json")]
    if sum(size for _, size, *_ in stamps) < _LEAST_BYTES:
        return build()
    reader_sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    stamps += map(file_stamp, reader_sources)
    entry = _entry(folder, f"{what} {named_encoding.get()}")
    if (found := _read(entry, classes)).get("stamps") == stamps:
        return found["value"]
    value = build()
    _write(entry, {"stamps": stamps, "value": value})
    return value


def _file_digest(path: Path) -> str:
    total = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            total.update(block)
    return total.hexdigest()[:32]


def file_digests(folder: Path, paths: Iterable[Path]) -> dict[Path, str]:
    """The checksum of each file that can be opened. Large sets are remembered for `folder`."""
    entry = _entry(folder, "digests")
    known = _read(entry)  # a file's stamp and checksum, by its path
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
        _write(entry, known)
    return digests
