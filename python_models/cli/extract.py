"""Turn a folder of videos, GIFs or images into feature files. Run it again to resume."""

import argparse
from pathlib import Path

from ..core.errors import InputError
from ..features.folders import extract_folder
from ..features.recipes import ImageRecipe, VideoRecipe

_VIDEO_OPTIONS = {
    "motion": "difference, none, or your own backbone as MODULE:FUNCTION",
    "clips": "of a video",
    "frames": "of a clip",
    "maps": "keep feature maps of this side, for cliprn-mac; 0 pools them",
}
_IMAGE_OPTIONS = {
    "detector": "OWL-ViT or a detector of DETR's kind, by name or folder",
    "regions": "of an image",
    "grid": "in place of detected regions, the backbone's feature map at this side",
}
_BACKBONE_OPTIONS = {
    "backbone": "an image model's name on the Hugging Face Hub, or its folder",
    "stage": "the backbone's hidden state to keep, such as 3 for ResNet's conv4; 0 is its last",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("media", type=Path, metavar="FOLDER")
    parser.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="usually the questions' folder"
    )
    groups = [
        ("videos and grids", _BACKBONE_OPTIONS, VideoRecipe()),
        ("videos", _VIDEO_OPTIONS, VideoRecipe()),
        ("images", _IMAGE_OPTIONS, ImageRecipe()),
    ]
    for title, helps, defaults in groups:
        add = parser.add_argument_group(title).add_argument
        for name, text in helps.items():
            default = getattr(defaults, name)
            add(f"--{name}", type=type(default), default=default, help=f"{text} (default: %(default)s)")


def run(options: argparse.Namespace) -> None:
    names = {
        "video": _VIDEO_OPTIONS | _BACKBONE_OPTIONS,
        "image": _IMAGE_OPTIONS | (_BACKBONE_OPTIONS if options.grid else {}),
    }
    settings = {kind: {name: getattr(options, name) for name in own} for kind, own in names.items()}
    problems = []
    for done in extract_folder(options.media, options.out, settings):
        problems += done.problems
        if done.media:
            print(f"The features of {done.media:,} files are in {' and '.join(map(str, done.files))}.")
    if problems:
        raise InputError("\n  ".join([f"{len(problems):,} files are left out:", *problems]))
