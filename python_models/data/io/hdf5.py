"""Lazy HDF5 files that are safe under loader workers."""

import os
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ...errors import InputError


class Hdf5:
    """Each process opens the file for itself, as a handle does not survive a fork."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._handles: dict[int, h5py.File] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {"path": self.path, "_handles": {}}

    @property
    def file(self) -> h5py.File:
        if os.getpid() not in self._handles:
            try:
                self._handles[os.getpid()] = h5py.File(self.path, "r", locking=False)
            except OSError as error:
                raise InputError(f"{self.path} is not a whole HDF5 file: {error}") from error
        return self._handles[os.getpid()]

    def shape(self, name: str) -> tuple[int, ...]:
        if not isinstance(self.file.get(name), h5py.Dataset):
            raise InputError(f"{self.path} has no dataset {name!r}; it has {', '.join(list(self.file)[:5])}")
        return tuple(self.file[name].shape)

    def read(self, name: str, index: Any = ()) -> np.ndarray:
        try:
            return np.asarray(self.file[name][index])
        except OSError as error:
            raise InputError(f"{self.path}: {name}[{index}] is damaged: {error}") from error

    def rows_by(self, name: str, count: int) -> dict[str, int]:
        """The row of each entry of a list of ids, which may be numbers or text."""
        if self.shape(name) != (count,):
            raise InputError(
                f"{self.path} has {count:,} rows of features, but {name} is {list(self.shape(name))}"
            )
        keys = [k.decode() if isinstance(k, bytes) else str(int(k)) for k in self.read(name).tolist()]
        return {key: row for row, key in enumerate(keys)}
