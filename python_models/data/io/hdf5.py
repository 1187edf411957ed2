"""Lazy HDF5 files that are safe under loader workers, and that report damage as a message."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ...core.errors import InputError


class Hdf5:
    """Each process opens the file for itself, as a handle does not survive a fork."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._handles: dict[int, h5py.File] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {"path": self.path, "_handles": {}}

    def _open(self) -> h5py.File:
        try:
            return h5py.File(self.path, "r", locking=False)  # some network file systems have no locks
        except OSError:  # HDF5 wants the same locking as where this process has the file open already
            return h5py.File(self.path, "r")

    @contextmanager
    def _reading(self, what: str) -> Iterator[h5py.File]:
        try:
            if os.getpid() not in self._handles:
                self._handles[os.getpid()] = self._open()
            yield self._handles[os.getpid()]
        except (OSError, RuntimeError, LookupError, TypeError, ValueError) as error:  # h5py raises them all
            raise InputError(f"{self.path} is damaged, or not HDF5: cannot read {what}: {error}") from error

    def close(self) -> None:
        if handle := self._handles.pop(os.getpid(), None):
            handle.close()

    def __contains__(self, name: str) -> bool:
        with self._reading(name) as file:
            return name in file

    def datasets(self) -> list[str]:
        with self._reading("its contents") as file:
            return list(file)

    def attributes(self) -> dict[str, Any]:
        with self._reading("its attributes") as file:
            return dict(file.attrs)

    def shape(self, name: str) -> tuple[int, ...]:
        with self._reading(name) as file:
            if name in file and isinstance(file[name], h5py.Dataset):
                return tuple(file[name].shape)
        raise InputError(f"{self.path} has no dataset {name!r}; it has {', '.join(self.datasets()[:5])}")

    def read(self, name: str, index: Any = ()) -> np.ndarray:
        """Refuses NaN and infinity, on which a model would still give some answer."""
        what = name if index == () else f"{name}[{index}]"
        with self._reading(what) as file:
            array = np.asarray(file[name][index])
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise InputError(f"{self.path}: {what} holds numbers that are not finite (NaN or infinity)")
        return array

    def texts(self, name: str) -> list[str]:
        """A list of ids, which may be numbers or text."""
        if len(self.shape(name)) != 1:
            raise InputError(f"{self.path}: {name} is {list(self.shape(name))}, not a list")
        entries = self.read(name).tolist()
        if not all(isinstance(entry, bytes | int | float) for entry in entries):
            raise InputError(f"{self.path}: {name} must hold numbers or text")
        return [
            entry.decode(errors="surrogateescape") if isinstance(entry, bytes) else str(int(entry))
            for entry in entries
        ]

    def rows_by(self, ids: str, features: str) -> dict[str, int]:
        """The row of the dataset `features` for each entry of the dataset `ids`."""
        keys = self.texts(ids)
        if self.shape(features)[:1] != (len(keys),):
            raise InputError(
                f"{self.path} has {len(keys):,} {ids}, but {features} is {list(self.shape(features))}"
            )
        rows: dict[str, int] = {}
        for row, key in enumerate(keys):
            first = rows.setdefault(key, row)
            if first != row and not np.array_equal(self.read(features, first), self.read(features, row)):
                raise InputError(f"{self.path}: rows {first} and {row} differ, but are both of {key}")
        return rows
