"""The user's own table of questions about images."""

from pathlib import Path

from ...core.text import treebank_words
from ..io.feature_names import stored_name
from ..io.question_tables import options_as_words, read_split
from .questions import ImageQuestion
from .region_files import open_foreign_files, open_region_files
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
