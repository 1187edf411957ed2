"""Fills feature files one medium at a time, so that an interrupted extraction loses only that one."""

import io
import os
import shutil
import zipfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from filelock import FileLock
from tqdm import tqdm

from ..core.digests import digest
from ..core.errors import InputError, UnreadableMedia
from ..core.files import replacing, write_atomically
from ..data.io.cache import file_digests
from ..data.io.hdf5 import Hdf5
from ..data.io.recipes import read_recipe, recipe_differences, write_recipe

Arrays = dict[str, np.ndarray]  # by their dataset's name
Extract = Callable[[Path], Arrays]


class Origin(NamedTuple):
    """The medium that a row was made from. Both are empty where an early feature file does not say."""

    digest: str  # of its bytes
    source: str  # its path from the feature file's folder


def read_origins(file: Hdf5) -> dict[str, Origin]:
    """By name, in the order of the file's rows."""
    names = file.texts("names")
    if "digests" not in file:
        return dict.fromkeys(names, Origin("", ""))
    return dict(zip(names, map(Origin, file.texts("digests"), file.texts("sources")), strict=True))


def _write_texts(file: h5py.File, dataset: str, texts: list[str]) -> None:
    encoded = [text.encode(errors="surrogateescape") for text in texts]  # a file's name need not be UTF-8
    kind = h5py.string_dtype("utf-8", max(1, *map(len, encoded)))
    file.create_dataset(dataset, data=np.array(encoded, kind), fletcher32=True)


def _create_rows(file: h5py.File, dataset: str, count: int, like: np.ndarray) -> None:
    """Each row is a chunk with a checksum of its own, so that it is read and checked alone."""
    file.create_dataset(dataset, (count, *like.shape), like.dtype, chunks=(1, *like.shape), fletcher32=True)


class FeatureStore:
    """`files` says which file each dataset goes to. What they hold is kept, each in its row."""

    def __init__(self, files: Mapping[str, Path], recipe: dict[str, Any]) -> None:
        self.files = files
        self.recipe = recipe
        self.paths = list(dict.fromkeys(files.values()))
        self.folder = self.paths[0].parent
        # Each medium's features wait here, as a file of their own, until all are made.
        self.parts = self.folder / f".{self.paths[0].stem}-{digest(recipe)}"

    def _origins(self, path: Path) -> dict[str, Origin]:
        if not path.exists():
            return {}
        file = Hdf5(path)
        if differences := recipe_differences(self.recipe, read_recipe(file)):
            raise InputError(
                f"{path} was made in another way ({'; '.join(differences)}); choose another --out"
            )
        return read_origins(file)

    def stored(self) -> dict[str, Origin]:
        """What all the files hold."""
        first, *others = map(self._origins, self.paths)
        return {
            name: origin
            for name, origin in first.items()
            if all(other.get(name) == origin for other in others)
        }

    def fill(self, media: Mapping[str, Path], extract: Extract) -> dict[str, str]:
        """Extracts what is new or has changed. Returns, by name, why any medium is left out."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / f".{self.paths[0].stem}.lock"):  # other processes wait, then find it done
            new, problems = self._new(media)
            for name in tqdm(list(new), "extracting", unit=" files", disable=not new):
                try:
                    self._make_part(new[name], media[name], extract)
                except UnreadableMedia as error:
                    problems[name] = str(error)
                    del new[name]
            if new:
                for path in self.paths:
                    self._rewrite(path, new)
            shutil.rmtree(self.parts, ignore_errors=True)
        return problems

    def _new(self, media: Mapping[str, Path]) -> tuple[dict[str, Origin], dict[str, str]]:
        """The media to extract, and those that cannot be."""
        stored = self.stored()
        digests = file_digests(self.folder, media.values())
        new: dict[str, Origin] = {}
        problems: dict[str, str] = {}
        for name, path in media.items():
            earlier = stored.get(name)
            source = Path(os.path.relpath(path, self.folder)).as_posix()
            if earlier and earlier.digest in ("", digests.get(path)):
                continue
            if path not in digests:
                problems[name] = f"{path}: it cannot be opened"
            elif earlier and earlier.source != source:
                problems[name] = (
                    f"{path}: its name is taken by {earlier.source} in {self.paths[0]}; "
                    "extract a folder that holds both, to another --out"
                )
            else:
                new[name] = Origin(digests[path], source)
        return new, problems

    def _read_part(self, origin: Origin) -> Arrays:
        with (self.parts / origin.digest).open("rb") as file, np.load(file) as part:
            return dict(part)

    def _make_part(self, origin: Origin, path: Path, extract: Extract) -> None:
        with suppress(OSError, ValueError, EOFError, zipfile.BadZipFile):
            self._read_part(origin)  # an earlier start made it, and its checksums hold
            return
        arrays: dict[str, Any] = extract(path)
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise UnreadableMedia(f"{path}: its features are not finite")
        packed = io.BytesIO()
        np.savez(packed, **arrays)
        self.parts.mkdir(exist_ok=True)
        write_atomically(self.parts / origin.digest, packed.getvalue())

    def _rewrite(self, path: Path, new: dict[str, Origin]) -> None:
        origins = self._origins(path) | new
        datasets = [dataset for dataset, own in self.files.items() if own == path]
        earlier = Hdf5(path)
        # From this version of HDF5 on, the file's own structure has checksums too.
        with replacing(path) as partial, h5py.File(partial, "w", libver=("v110", "v110")) as output:
            write_recipe(output, self.recipe)
            output["ids"] = np.arange(len(origins))
            _write_texts(output, "names", list(origins))
            _write_texts(output, "digests", [origin.digest for origin in origins.values()])
            _write_texts(output, "sources", [origin.source for origin in origins.values()])
            for row, name in enumerate(origins):
                part = self._read_part(new[name]) if name in new else {}
                for dataset in datasets:
                    array = part[dataset] if part else earlier.read(dataset, row)
                    if dataset not in output:
                        _create_rows(output, dataset, len(origins), like=array)
                    if array.shape != output[dataset].shape[1:]:
                        raise InputError(
                            f"{name} gives {list(array.shape)} features, unlike the others in {path}"
                        )
                    output[dataset][row] = array
            earlier.close()
