"""Fills feature files one medium at a time, so that an interrupted extraction loses only that one."""

import hashlib
import json
import shutil
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import safetensors.numpy
from tqdm import tqdm

from ..data.io.files import replacing, write_atomically
from ..data.io.hdf5 import Hdf5
from ..data.io.recipes import read_recipe, write_recipe
from ..errors import InputError, UnreadableMedia

Arrays = dict[str, np.ndarray]  # by their dataset's name


class FeatureStore:
    """`files` says which file each dataset goes to. What they already hold is kept."""

    def __init__(self, files: Mapping[str, Path], recipe: dict[str, Any]) -> None:
        self.files, self.recipe, first = files, recipe, next(iter(files.values()))
        self.parts = first.with_name(f".{first.stem}-{_digest(json.dumps(recipe))}")
        self.earlier = {path: Hdf5(path) for path in files.values() if path.exists()}
        self.rows: dict[Path, dict[str, int]] = {path: {} for path in files.values()}
        for path, file in self.earlier.items():
            if read_recipe(file) != recipe:
                raise InputError(f"{path} was made in another way than {recipe}; choose another --out")
            self.rows[path] = file.rows_by("names", file.shape("names")[0])

    def _part(self, name: str) -> Path:
        return self.parts / _digest(name)

    def _is_stored(self, name: str) -> bool:
        return all(name in rows for rows in self.rows.values())

    def _arrays(self, name: str) -> Arrays:
        if not self._is_stored(name):
            return safetensors.numpy.load_file(self._part(name))
        return {key: self.earlier[path].read(key, self.rows[path][name]) for key, path in self.files.items()}

    def fill(self, media: Mapping[str, Path], extract: Callable[[Path], Arrays]) -> list[str]:
        """Returns a message for each file that could not be read, and is left out."""
        self.parts.mkdir(parents=True, exist_ok=True)
        new, problems = [name for name in media if not self._is_stored(name)], []
        waiting = [name for name in new if not self._part(name).exists()]
        for name in tqdm(waiting, "extracting", len(media), initial=len(media) - len(waiting), unit=" files"):
            try:
                arrays = {key: np.ascontiguousarray(array) for key, array in extract(media[name]).items()}
            except UnreadableMedia as error:
                problems.append(str(error))
                new.remove(name)
            else:
                write_atomically(self._part(name), safetensors.numpy.save(arrays))
        if new:
            self._assemble(sorted({*new, *filter(self._is_stored, next(iter(self.rows.values())))}))
        shutil.rmtree(self.parts)
        return problems

    def _assemble(self, names: list[str]) -> None:
        with ExitStack() as stack:
            outputs = {
                p: stack.enter_context(h5py.File(stack.enter_context(replacing(p)), "w")) for p in self.rows
            }
            for output in outputs.values():
                write_recipe(output, self.recipe)
                output["names"], output["ids"] = [name.encode() for name in names], np.arange(len(names))
            for row, name in enumerate(names):
                for key, array in self._arrays(name).items():
                    shape = len(names), *array.shape
                    outputs[self.files[key]].require_dataset(key, shape, array.dtype)[row] = array
            for file in self.earlier.values():
                file.file.close()


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]
