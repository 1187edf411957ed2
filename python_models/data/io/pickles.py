"""Opens pickles of plain values and numeric or text arrays, and runs nothing that they name."""

import pickle
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

import numpy as np

from ...core.errors import InputError
from .gzipped import opened


def _plain_dtype(name: str, *_: Any) -> np.dtype:
    if not isinstance(name, str) or np.dtype(name).kind not in "biufSU":
        raise pickle.UnpicklingError(f"it holds an array of {name!r}, which is not allowed")
    return np.dtype(name, copy=True)


def _array_from_buffer(data: bytes, dtype: np.dtype, shape: tuple[int, ...], order: Any) -> np.ndarray:
    return np.frombuffer(data, dtype).reshape(shape, order=order)


# What a pickle of arrays refers to, and the harmless stand-in that it gets for each.
_ALLOWED = {
    "numpy.dtype": _plain_dtype,
    "numpy.ndarray": None,  # a pickle only hands it to `_reconstruct`, which ignores it
    "numpy.core.multiarray._reconstruct": lambda *_: np.empty(0, np.int8),
    "numpy.core.multiarray.scalar": lambda dtype, data: np.frombuffer(data, dtype)[0],
    "numpy.core.numeric._frombuffer": _array_from_buffer,
    "_codecs.encode": lambda text, _: text.encode("latin-1"),  # bytes, in protocol 2
}


class _Restricted(pickle.Unpickler):
    def __init__(self, file: IO[bytes], also: Iterable[Any]) -> None:
        super().__init__(file, encoding="latin-1")
        self.allowed = _ALLOWED | {f"{kind.__module__}.{kind.__name__}": kind for kind in also}

    def find_class(self, module: str, name: str) -> Any:
        known = f"{module.replace('numpy._core', 'numpy.core')}.{name}"
        if known not in self.allowed:
            raise pickle.UnpicklingError(f"it refers to {module}.{name}, which is not allowed")
        return self.allowed[known]


def unpickle(file: Any, where: object, also: Iterable[Any] = ()) -> dict[Any, Any]:
    """`also` allows further classes, which must be harmless to construct."""
    try:
        found = _Restricted(file, also).load()
        file.read()  # gzip compares its checksum only at the end
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise InputError(f"{where} is not a pickle of plain data: {error}") from error
    if not isinstance(found, dict):
        raise InputError(f"{where} holds a {type(found).__name__}, not a dictionary")
    return found


def read_pickle(path: Path) -> dict[Any, Any]:
    with opened(path, is_held=True) as file:
        return unpickle(file, path)
