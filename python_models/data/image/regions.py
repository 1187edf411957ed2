"""An image's regions, and what a source of them offers."""

import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ...core.errors import InputError
from ..graph.graphs import MAX_NODES
from ..splits import splits_named

T = TypeVar("T")
WHOLE_IMAGE = np.array([[0, 0, 1, 1]], np.float32)


class Regions(NamedTuple):
    """One image's regions."""

    features: np.ndarray  # [N, channels]
    boxes: np.ndarray  # [N, 4]: left, top, right and bottom, as shares of the image
    real: int  # further rows are the file's own padding

    @classmethod
    def from_pixels(
        cls, features: np.ndarray, boxes: np.ndarray, size: Any, real: int | None = None
    ) -> "Regions":
        """`size` is the image's width and height."""
        if features.ndim != 2 or boxes.shape != (len(features), 4) or min(size) <= 0:
            raise ValueError(f"features are {list(features.shape)} and boxes {list(boxes.shape)}")
        relative = boxes / np.tile(np.array(size, np.float32), 2)
        return cls(features, relative, len(features) if real is None else min(real, len(features)))


class RegionSource(ABC):
    """Gives an image's regions when called with its id, and refuses damaged ones."""

    name: str
    layout: str  # what kind of regions they are, which a model must be given again
    places: Mapping[str, Any]  # where each image is, by its id
    paths: Sequence[Path] = ()  # the files that hold them
    recipe: dict[str, Any] | None = None  # how `vrzoo extract` made the features, if it did

    @abstractmethod
    def read(self, place: Any) -> Regions: ...

    def __call__(self, image: str) -> Regions:
        try:
            regions = self.read(self.places[image])
        except InputError as error:
            raise InputError(f"{error}, for image {image}") from error
        except (ValueError, TypeError, LookupError, EOFError) as error:
            raise InputError(f"{self.name}: image {image} is damaged: {error}") from error
        if len(regions.features) > MAX_NODES:
            found = f"{len(regions.features):,} regions; the limit is {MAX_NODES:,}"
            raise InputError(f"{self.name}: image {image} has {found}")
        if not (np.isfinite(regions.features).all() and np.isfinite(regions.boxes).all()):
            raise InputError(f"{self.name}: image {image} has numbers that are not finite (NaN or infinity)")
        return regions


def image_id(name: str) -> str:
    """What a benchmark's questions call an image: `42` for `val2014/COCO_val2014_000042.jpg`."""
    key = name.rpartition("/")[2].rpartition("_")[2].partition(".")[0]
    return str(int(key)) if key.isdecimal() else key


def by_image_id(named: Iterable[tuple[str, T]], split: str) -> dict[str, T]:
    """An image's id is the end of its file's name. CLEVR's ids begin again in each split.

    Where several names end alike, the id goes to the one that mentions the split, or else to none.
    """
    by_name = {}
    rivals = defaultdict(set)
    for name, place in named:
        clevr = re.search(r"CLEVR_([a-z]+)_\d", name, re.IGNORECASE)
        if not clevr or not split or clevr[1].lower() == split.lower():
            by_name[name] = place
            rivals[image_id(name)].add(name)
    by_id = {}
    for key, names in rivals.items():
        if len(names) > 1:
            names = {name for name in names if split.lower() in splits_named(name)}
        if len(names) == 1:
            by_id[key] = by_name[names.pop()]
    return by_id | by_name


def box_numbers(boxes: np.ndarray) -> np.ndarray:
    """The thesis's Eq. 6.2: corners, width, height and area."""
    size = boxes[..., 2:] - boxes[..., :2]
    return np.concatenate([boxes, size, size.prod(-1, keepdims=True)], -1)


def overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Intersection over union, `[len(first), len(second)]`."""
    rows = first[:, None]
    columns = second[None]
    top_left = np.maximum(rows[..., :2], columns[..., :2])
    bottom_right = np.minimum(rows[..., 2:], columns[..., 2:])
    shared = (bottom_right - top_left).clip(0).prod(-1)
    return shared / (box_numbers(rows)[..., -1] + box_numbers(columns)[..., -1] - shared).clip(1e-12)
