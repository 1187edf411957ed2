"""Reads a split for a model. A table of the user's gets its missing features made on the way."""

from collections.abc import Collection, Container, Sequence
from pathlib import Path
from typing import Any

from ..core.errors import InputError
from ..data.folders import TABLE
from ..data.image import datasets as image_datasets
from ..data.image.datasets import ImageSplit
from ..data.image.region_files import ExtractedFile, open_foreign_files
from ..data.image.regions import RegionSource
from ..data.io.feature_names import require_match
from ..data.io.hdf5 import Hdf5
from ..data.io.question_tables import rows_to_extract
from ..data.io.recipes import read_recipe
from ..data.video import datasets as video_datasets
from ..data.video.datasets import VideoSplit, require_agreement
from ..data.video.features import DATASETS, ClipFile, Features, find_features
from ..data.video.questions import VideoQuestion
from ..data.video.table import rows_of
from .folders import table_features


def _image_regions(
    folder: Path, split: str, images: Container[str], recipe: dict[str, Any] | None
) -> tuple[RegionSource, dict[str, str]]:
    """The regions by each image's path, and the images' checksums unless the user brought the regions."""
    rows = rows_to_extract(folder, split, "image")
    source = None if recipe else open_foreign_files(folder, split, {Path(row.name).stem for row in rows})
    digests: dict[str, str] = {}
    if source is None:
        files, stored_names, digests = table_features(folder, rows, recipe)
        source = ExtractedFile(Hdf5(files["features"]), "")
    else:
        asked_about = [row for row in rows if row.name in images]
        stored_names = require_match(folder, asked_about, source.places, source.name)
    source.places = {name: source.places[stored] for name, stored in stored_names.items()}
    return source, digests


def _video_features(
    folder: Path,
    split: str,
    kinds: Sequence[str],
    questions: Sequence[VideoQuestion],
    recipe: dict[str, Any] | None,
) -> tuple[dict[str, Features], dict[str, str]]:
    """The features of each kind, and the videos' checksums unless the user brought the features."""
    rows = rows_to_extract(folder, split, "video")
    present = {kind: Hdf5(path) for kind in kinds if (path := find_features(folder, "", kind, split))}
    are_brought = recipe is None and any(read_recipe(file) is None for file in present.values())
    digests: dict[str, str] = {}
    if not are_brought:
        files, stored_names, digests = table_features(folder, rows, recipe)
        present = {kind: Hdf5(files[DATASETS[kind]]) for kind in kinds if DATASETS[kind] in files}
    if lacking := [kind for kind in kinds if kind not in present]:
        raise InputError(f"{folder} has features, but none of {lacking[0]}; for motion, add --set motion_at=")

    videos = {question.video for question in questions}
    found: dict[str, Features] = {}
    for kind, file in present.items():
        file_rows = rows_of(file, kind)
        if are_brought:
            asked_about = [row for row in rows if row.name in videos]
            stored_names = require_match(folder, asked_about, file_rows, file.path)
        found[kind] = ClipFile(file, kind, {video: file_rows[stored_names[video]] for video in videos})
    return found, digests


def load_images(
    folder: Path | None,
    split: str,
    *,
    recipe: dict[str, Any] | None = None,
    regions: bool = True,
    **chosen: Any,
) -> ImageSplit:
    """As the reader's `load`. What a table lacks is extracted, by `recipe` if there is one."""
    data = image_datasets.load(folder, split, regions=regions, **chosen)
    if folder and regions and image_datasets.recognize(folder) == TABLE:
        images = {question.image for question in data.questions}
        data.regions, data.image_digests = _image_regions(folder, split, images, recipe)
    return data


def load_videos(
    folder: Path | None,
    task: str,
    split: str,
    inputs: Collection[str],
    *,
    recipe: dict[str, Any] | None = None,
    **chosen: Any,
) -> VideoSplit:
    """As the reader's `load`. What a table lacks is extracted, by `recipe` if there is one."""
    data = video_datasets.load(folder, task, split, inputs, **chosen)
    kinds = [kind for kind in DATASETS if kind in inputs]
    if folder and kinds and video_datasets.recognize(folder, task)[0] == TABLE:
        data.features, data.video_digests = _video_features(folder, split, kinds, data.questions, recipe)
        require_agreement(data.features)
    return data
