"""Region features in files, read lazily and joined to questions by the image's id."""

from collections import defaultdict
from collections.abc import Container
from pathlib import Path

import msgspec
import numpy as np

from ...core.errors import InputError
from ..io.files import find_file, find_files, only_file, read_json
from ..io.hdf5 import Hdf5
from ..io.recipes import read_recipe
from ..splits import files_for_split
from .bottom_up import ARRAY_FILES, TSV_FILES, ArrayFiles, TsvFiles
from .regions import WHOLE_IMAGE, Regions, RegionSource, by_image_id

_GQA = r"gqa_objects(_\d+)?\.h5"
_HDF5 = r"(?!.*(appearance|motion)_feat).*feat.*\.(h5|hdf5)"


class _OneFile(RegionSource):
    """An HDF5 file with a row for each image. `rows` has them by the images' names."""

    def __init__(self, file: Hdf5, rows: dict[str, int], split: str) -> None:
        self.file = file
        self.name = str(file.path)
        self.paths = [file.path]
        self.places = by_image_id(rows.items(), split)


class ExtractedFile(_OneFile):
    """What `vrzoo extract` writes."""

    layout = "extracted"

    def __init__(self, file: Hdf5, split: str) -> None:
        self.recipe = read_recipe(file)
        super().__init__(file, file.rows_by("names", "features"), split)

    def read(self, place: int) -> Regions:
        features = self.file.read("features", place)
        boxes = self.file.read("boxes", place)
        return Regions.from_pixels(features, boxes, (1, 1))


class LognetFile(_OneFile):
    """The LOGNet authors' CLEVR features. Regions are on the last axis, and they drop the first."""

    layout = "lognet"

    def __init__(self, file: Hdf5, split: str) -> None:
        super().__init__(file, file.rows_by("ids", "obj_features"), split)

    def read(self, place: int) -> Regions:
        features = self.file.read("obj_features", place).T[1:]
        boxes = self.file.read("boxes", place).T[1:]
        size = self.file.read("widths", place), self.file.read("heights", place)
        return Regions.from_pixels(features, boxes, size)


class _GqaPlace(msgspec.Struct, rename="camel", gc=False):
    index: int | None = None  # in a merged file
    file: int = 0  # the number of its chunk
    idx: int = 0  # its row in that chunk
    width: float = 0
    height: float = 0
    objects_num: int | None = None


class _GqaFeatures:
    """GQA's `objects` or `spatial` features, merged or in their released chunks."""

    def __init__(self, folder: Path, kind: str) -> None:
        self.prefix = f"gqa_{kind}"
        paths = find_files(folder, rf"{self.prefix}(_\d+)?\.h5")
        self.files = {path.stem.lower(): Hdf5(path) for path in paths}
        self.merged = self.prefix in self.files
        name = f"{self.prefix}_merged_info.json" if self.merged else f"{self.prefix}_info.json"
        self.places = read_json(find_file(folder, name, name), dict[str, _GqaPlace])

    def has(self, image: str) -> bool:
        """A download may lack some of the chunks."""
        place = self.places.get(image)
        return place is not None and (self.merged or f"{self.prefix}_{place.file}" in self.files)

    def read(self, dataset: str, image: str) -> np.ndarray:
        place = self.places[image]
        if self.merged:
            row = place.idx if place.index is None else place.index
            return self.files[self.prefix].read(dataset, row)
        return self.files[f"{self.prefix}_{place.file}"].read(dataset, place.idx)


class GqaFiles(RegionSource):
    """With the spatial features beside them, their mean comes first as the whole image, as in LOGNet."""

    def __init__(self, folder: Path) -> None:
        self.objects = _GqaFeatures(folder, "objects")
        self.grid = None
        if find_files(folder, r"gqa_spatial(_\d+)?\.h5"):
            self.grid = _GqaFeatures(folder, "spatial")
        elif index := find_files(folder, r"gqa_spatial(_merged)?_info\.json"):
            raise InputError(
                f"{folder} lacks gqa_spatial.h5, which gives each image one region more; "
                f"restore it, or remove {index[0].name} to do without"
            )
        self.layout = "gqa_objects+gqa_spatial" if self.grid else "gqa_objects"
        self.name = f"{folder}'s {self.layout}"
        self.places = {
            image: image
            for image in self.objects.places
            if self.objects.has(image) and (self.grid is None or self.grid.has(image))
        }

    def read(self, place: str) -> Regions:
        about = self.objects.places[place]
        features = self.objects.read("features", place)
        boxes = self.objects.read("bboxes", place)
        regions = Regions.from_pixels(features, boxes, (about.width, about.height), about.objects_num)
        if self.grid is None:
            return regions
        features = np.vstack([self.grid.read("features", place).mean((1, 2)), regions.features])
        return Regions(features, np.vstack([WHOLE_IMAGE, regions.boxes]), regions.real + 1)


def has_region_files(folder: Path) -> bool:
    """Whether the folder has region features in any layout."""
    return bool(find_files(folder, "|".join((_GQA, _HDF5, ARRAY_FILES, TSV_FILES))))


def _open_hdf5(path: Path, split: str) -> RegionSource:
    file = Hdf5(path)
    return LognetFile(file, split) if "obj_features" in file else ExtractedFile(file, split)


def open_foreign_files(folder: Path, split: str, stems: Container[str]) -> RegionSource | None:
    """The regions that the user brought for a table's images, which have those `stems`.

    They are listed by their whole names: unlike a benchmark's, `cat_1` and `dog_1` do not end in an id.
    """
    if found := [path for path in find_files(folder, _HDF5) if read_recipe(Hdf5(path)) is None]:
        path = only_file(files_for_split(found, split, folder) or found, folder, "feature file")
        source = ExtractedFile(Hdf5(path), "")
        source.places = source.file.rows_by("names", "features")
        return source
    by_stem = defaultdict(list)
    for path in find_files(folder, r".+\.np[yz]"):
        stem = path.stem if path.stem in stems else Path(path.stem).stem  # cat.npz, or cat.jpg.npz
        if stem in stems:
            by_stem[stem].append(path)
    places = {
        stem: only_file(paths, folder, f"file of features for {stem}") for stem, paths in by_stem.items()
    }
    if not places:
        return None
    arrays = ArrayFiles(list(places.values()), "", folder)
    arrays.places = places
    return arrays


def open_region_files(folder: Path, split: str, ids_restart: bool = False) -> RegionSource | None:
    """With `ids_restart`, each split numbers its images from 0, so another split's files must not serve."""
    if find_files(folder, _GQA):
        return GqaFiles(folder)
    for pattern in (_HDF5, ARRAY_FILES, TSV_FILES):
        if not (found := find_files(folder, pattern)):
            continue
        own = files_for_split(found, split, folder)
        if ids_restart and not own:
            raise InputError(f"{folder} has no region features for {split!r}; {found[0]} is another split's")
        if pattern == _HDF5:
            return _open_hdf5(only_file(own or found, folder, f"feature file for {split!r}"), split)
        paths = own if ids_restart else found
        return ArrayFiles(paths, split, folder) if pattern == ARRAY_FILES else TsvFiles(paths, split)
    return None
