"""Reads the scenes' images, for a model with `image_features`."""

import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np

from ...core.errors import InputError
from ...data.graph.graphs import GraphQuestions
from ...data.graph.scene_files import find_image_near
from ...data.io.media import read_image
from .batches import PictureReader

_SIDE = 128  # of an image, as the CNN sees it
_REMEMBERED_PICTURES = 20_000  # a gigabyte


def picture_reader(find: Callable[[int], Path]) -> PictureReader:
    """`find` gives a scene's image from the scene's number."""

    @functools.lru_cache(_REMEMBERED_PICTURES)
    def read(scene: int) -> tuple[np.ndarray, tuple[int, int]]:
        image = read_image(find(scene))
        return np.asarray(image.resize((_SIDE, _SIDE))).transpose(2, 0, 1), image.size

    return read


def image_in(folder: Path | None, name: str) -> Path:
    """A scene's image, in its dataset's folder."""
    if not (path := folder and find_image_near(folder, name)):
        missing = f"{name} is not in {folder}/images" if name else "these scenes name none"
        raise InputError(f"image_features needs each scene's image, and {missing}")
    return path


def pictures_of(data: GraphQuestions) -> PictureReader:
    """A split's images, all of which are found first."""
    return picture_reader([image_in(data.folder, name) for name in data.images].__getitem__)
