"""Keeps what was parsed from large question files, so that a second start is quick."""

import array
import contextlib
import hashlib
import os
import pickle
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import platformdirs

from ...errors import InputError
from .files import find_files, replacing
from .pickles import read_pickle

T = TypeVar("T")
_LEAST_BYTES = 2**22  # smaller folders parse in a moment
_ARRAYS = array.array, array.array("i").__reduce_ex__(pickle.HIGHEST_PROTOCOL)[0]


def _stamps(paths: Iterable[Path]) -> list[tuple[str, int, int, int]]:
    stats = ((path, path.stat()) for path in paths)
    return [(str(path), s.st_size, s.st_mtime_ns, s.st_ctime_ns) for path, s in stats]


def cached(folder: Path, what: str, build: Callable[[], T], classes: Iterable[Any]) -> T:
    """`build()` may read the JSON files in `folder`, and gives arrays, plain values and `classes`.

    An entry lasts until one of those files changes, or a reader's source does.
    """
    stamps = _stamps(find_files(folder := folder.resolve(), r".+\.json"))
    if sum(size for _, size, *_ in stamps) < _LEAST_BYTES:
        return build()
    stamps += _stamps(sorted(Path(__file__).parents[1].rglob("*.py")))
    home = Path(os.environ.get("VRKERNELS_CACHE") or platformdirs.user_cache_dir("vrkernels"))
    entry = home / hashlib.sha256(repr((folder, what)).encode()).hexdigest()[:32]
    with contextlib.suppress(InputError):
        if (found := read_pickle(entry, (*classes, *_ARRAYS))).get("stamps") == stamps:
            return found["value"]

    value = build()
    with contextlib.suppress(OSError, InputError):  # a full disk costs only time
        home.mkdir(parents=True, exist_ok=True)
        # A run's processes all write this entry at once, so each has a file of its own.
        with replacing(entry, str(os.getpid())) as partial, partial.open("wb") as file:
            pickle.dump({"stamps": stamps, "value": value}, file, pickle.HIGHEST_PROTOCOL)
    return value
