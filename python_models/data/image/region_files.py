"""Region features in files, read lazily and joined to questions by the image's id."""

import base64
import codecs
import zipfile
import zlib
from pathlib import Path

import msgspec
import numpy as np

from ...errors import InputError
from ..io.files import find_file, find_files, read_json
from ..io.hdf5 import Hdf5
from ..io.recipes import read_recipe
from ..preprocessed import narrowed
from .regions import WHOLE_IMAGE, Regions, RegionSource, by_image_id

_GQA = r"gqa_objects(_\d+)?\.h5"
_HDF5 = r"(?!.*(appearance|motion)_feat).*feat.*\.(h5|hdf5)"
_NPZ = r".+\.npz"
_TSV = r"(?!.*parses).+\.tsv(\.\d+)?"


class ExtractedFile(RegionSource):
    """What `vrzoo extract` writes."""

    def __init__(self, file: Hdf5, split: str) -> None:
        self.file, self.name, self.recipe = file, str(file.path), read_recipe(file)
        self.places = by_image_id(file.rows_by("names", file.shape("features")[0]).items(), split)

    def read(self, place: int) -> Regions:
        features, boxes = self.file.read("features", place), self.file.read("boxes", place)
        return Regions.from_pixels(features, boxes, (1, 1))


class LognetFile(RegionSource):
    """The LOGNet authors' CLEVR features. Regions are on the last axis, and they drop the first."""

    def __init__(self, file: Hdf5, split: str) -> None:
        self.file, self.name = file, str(file.path)
        self.places = by_image_id(file.rows_by("ids", file.shape("obj_features")[0]).items(), split)

    def read(self, place: int) -> Regions:
        features, boxes = (self.file.read(name, place).T[1:] for name in ("obj_features", "boxes"))
        return Regions.from_pixels(features, boxes, [self.file.read(n, place) for n in ("widths", "heights")])


class _GqaPlace(msgspec.Struct, rename="camel", gc=False):
    index: int | None = None  # in a merged file
    file: int = 0
    idx: int = 0
    width: float = 0
    height: float = 0
    objects_num: int | None = None


class _GqaFeatures:
    """GQA's `objects` or `spatial` features, merged or in their released chunks."""

    def __init__(self, folder: Path, kind: str) -> None:
        self.files = {p.stem.lower(): Hdf5(p) for p in find_files(folder, rf"gqa_{kind}(_\d+)?\.h5")}
        self.prefix, self.merged = f"gqa_{kind}", f"gqa_{kind}" in self.files
        name = f"gqa_{kind}{'_merged' * self.merged}_info.json"
        self.places = read_json(find_file(folder, name, name), dict[str, _GqaPlace])

    def read(self, dataset: str, image: str) -> np.ndarray:
        place = self.places[image]
        if self.merged:
            return self.files[self.prefix].read(
                dataset, int(place.idx if place.index is None else place.index)
            )
        return self.files[f"{self.prefix}_{place.file}"].read(dataset, place.idx)


class GqaFiles(RegionSource):
    """With the spatial features beside them, their mean comes first as the whole image, as in LOGNet."""

    def __init__(self, folder: Path) -> None:
        self.name, self.objects = f"{folder}'s gqa_objects", _GqaFeatures(folder, "objects")
        has_grid = find_files(folder, r"gqa_spatial(_\d+)?\.h5")
        self.grid = _GqaFeatures(folder, "spatial") if has_grid else None
        self.places = {
            image: image
            for image, place in self.objects.places.items()
            if self.objects.merged or f"gqa_objects_{place.file}" in self.objects.files
        }

    def read(self, place: str) -> Regions:
        about, arrays = (
            self.objects.places[place],
            (self.objects.read(n, place) for n in ("features", "bboxes")),
        )
        regions = Regions.from_pixels(
            next(arrays), next(arrays), (about.width, about.height), about.objects_num
        )
        if self.grid is None:
            return regions
        features = np.vstack([self.grid.read("features", place).mean((1, 2)), regions.features])
        return Regions(features, np.vstack([WHOLE_IMAGE, regions.boxes]), regions.real + 1)


class NpzFiles(RegionSource):
    """Bottom-up features, one file an image. OpenVQA's for GQA have the boxes on the first axis."""

    def __init__(self, paths: list[Path], split: str) -> None:
        self.name = str(paths[0].parent)
        self.places = by_image_id(((path.name, path) for path in paths), split)

    def read(self, place: Path) -> Regions:
        try:
            with place.open("rb") as opened, np.lib.npyio.NpzFile(opened, allow_pickle=False) as file:
                if "image_w" in file:
                    return Regions.from_pixels(file["x"].T, file["bbox"], (file["image_w"], file["image_h"]))
                return Regions.from_pixels(file["x"], file["bbox"], (file["width"], file["height"]))
        except (zipfile.BadZipFile, zlib.error, OSError, NotImplementedError) as error:
            raise ValueError(f"{place.name}: {error}") from error


class TsvFiles(RegionSource):
    """Bottom-up features, one line an image. The files are large, so only the lines' places are kept."""

    def __init__(self, paths: list[Path]) -> None:
        self.name, lines = ", ".join(map(str, paths)), []
        for path in paths:
            with path.open("rb") as file:
                if file.peek(2)[:2] == b"\x1f\x8b":
                    raise InputError(f"{path}: unpack it first, as its lines are read in any order")
                for line in file:
                    key = (
                        line[:256].removeprefix(codecs.BOM_UTF8).partition(b"\t")[0].strip().decode("latin-1")
                    )
                    if b"\t" in line and key and key.lower() != "image_id":
                        lines.append((key, (path, file.tell() - len(line))))
        if not lines:
            raise InputError(f"{self.name} has no line of six fields with tabs between them")
        self.places = by_image_id(lines, "")

    def read(self, place: tuple[Path, int]) -> Regions:
        with place[0].open("rb") as file:
            file.seek(place[1])
            _, width, height, count, *coded = file.readline().strip().split(b"\t")
        # Python 3 writers of this format often leave a b'...' around the text.
        plain = (text[2:-1] if text.startswith(b"b'") else text for text in coded)
        boxes, features = (np.frombuffer(base64.b64decode(t), "<f4").reshape(int(count), -1) for t in plain)
        return Regions.from_pixels(features, boxes, (float(width), float(height)))


def has_region_files(folder: Path) -> bool:
    return bool(find_files(folder, "|".join((_GQA, _HDF5, _NPZ, _TSV))))


def open_region_files(folder: Path, split: str) -> RegionSource | None:
    if find_files(folder, _GQA):
        return GqaFiles(folder)
    if found := narrowed(find_files(folder, _HDF5), split):
        if len(found) > 1:
            raise InputError(f"{folder} has several feature files for {split!r}: {found[0]} and {found[1]}")
        file = Hdf5(found[0])
        return LognetFile(file, split) if "obj_features" in file.file else ExtractedFile(file, split)
    if found := find_files(folder, _NPZ):
        return NpzFiles(found, split)
    found = find_files(folder, _TSV)
    return TsvFiles(found) if found else None
