"""The user's own table of questions about images."""

from collections.abc import Container
from pathlib import Path
from typing import Any

from ...core.text import treebank_words
from ...features.folders import table_features
from ..io.feature_names import require_match, stored_name
from ..io.hdf5 import Hdf5
from ..io.question_tables import options_as_words, read_split, rows_to_extract
from .questions import ImageQuestion
from .region_files import ExtractedFile, open_foreign_files, open_region_files
from .regions import RegionSource


def read(folder: Path, split: str) -> list[ImageQuestion]:
    """With options, a question's answer is the right one's place."""
    return [
        ImageQuestion(
            id=row.id,
            image=row.name,
            words=treebank_words(row.question),
            answer=row.choice if row.options else row.answer,
            groups=(row.type,),
            options=options_as_words(row),
        )
        for row in read_split(folder, split, "image")
    ]


def regions(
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


def find_stored(folder: Path, image: Path, are_brought: bool) -> tuple[RegionSource, str] | None:
    """The features that hold an image, in any split, and its name there."""
    for split in ("train", "val", "test"):
        if are_brought:
            source = open_foreign_files(folder, split, {image.stem})
        else:
            source = open_region_files(folder, split)
        if source and (name := stored_name(folder, image, source.places)):
            return source, name
    return None
