"""Turn a folder of videos, GIFs or images into feature files. Run it again to resume."""

import argparse
from pathlib import Path
from typing import Any

import msgspec
from accelerate import PartialState

from ..data.io.media import IMAGE_ENDINGS, VIDEO_ENDINGS, find_media
from ..data.video.features import DATASETS
from ..errors import InputError
from ..extraction.images import ImageRecipe, RegionExtractor
from ..extraction.store import FeatureStore
from ..extraction.videos import NO_MOTION, VideoExtractor, VideoRecipe

_HELP = {
    "backbone": "an image model's name on the Hugging Face Hub, or its folder",
    "motion": "difference, none, or your own backbone as MODULE:FUNCTION",
    "clips": "of a video",
    "frames": "of a clip",
    "maps": "keep feature maps of this side, for cliprn-mac; 0 pools them",
    "detector": "OWL-ViT or a detector of DETR's kind, by name or folder",
    "regions": "of an image",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("media", type=Path, metavar="FOLDER")
    parser.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="usually the questions' folder"
    )
    for title, recipe in (("videos", VideoRecipe()), ("images", ImageRecipe())):
        add = parser.add_argument_group(title).add_argument
        for name, value in msgspec.structs.asdict(recipe).items():
            add(f"--{name}", type=type(value), default=value, help=f"{_HELP[name]} (default: %(default)s)")


def _recipe(kind: Any, options: argparse.Namespace) -> Any:
    try:
        return msgspec.convert({name: getattr(options, name) for name in kind.__struct_fields__}, kind)
    except msgspec.ValidationError as error:
        raise InputError(f"bad option: {error}") from error


def run(options: argparse.Namespace) -> None:
    kinds = ["appearance"] + ["motion"] * (options.motion != NO_MOTION)
    video_files = {DATASETS[kind]: options.out / f"videos_{kind}_feat.h5" for kind in kinds}
    image_files = dict.fromkeys(("features", "boxes"), options.out / "images_region_feat.h5")
    jobs = [
        (
            find_media(options.media, VIDEO_ENDINGS),
            video_files,
            _recipe(VideoRecipe, options),
            VideoExtractor,
        ),
        (
            find_media(options.media, IMAGE_ENDINGS),
            image_files,
            _recipe(ImageRecipe, options),
            RegionExtractor,
        ),
    ]
    if not any(media for media, *_ in jobs):
        raise InputError(f"{options.media} has no videos, GIFs or images")
    problems = []
    for media, files, recipe, extractor in jobs:
        if media:
            store = FeatureStore(files, msgspec.structs.asdict(recipe))
            problems += (unread := store.fill(media, extractor(recipe, PartialState().device)))
            if done := len(media) - len(unread):
                print(f"The features of {done:,} files are in {' and '.join(map(str, store.rows))}.")
    if problems:
        raise InputError(
            "\n  ".join([f"{len(problems):,} files could not be read, and are left out:", *problems])
        )
