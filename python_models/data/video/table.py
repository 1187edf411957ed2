"""The user's own table of questions about videos."""

from pathlib import Path, PurePosixPath

from ...core.errors import InputError
from ...core.text import treebank_words
from ..io.feature_names import stored_name
from ..io.hdf5 import Hdf5
from ..io.question_tables import options_as_words, read_split
from .features import DATASETS, ClipFile, Features, find_features
from .questions import Questions, VideoQuestion


def read(folder: Path, split: str) -> Questions:
    """With options, a question's answer is the right one's place."""
    asked = [
        VideoQuestion(
            id=row.id,
            video=row.name,
            video_name=str(PurePosixPath(row.name).with_suffix("")),
            words=treebank_words(row.question),
            answer=row.choice if row.options else row.answer,
            options=options_as_words(row),
            group=row.type,
        )
        for row in read_split(folder, split, "video")
    ]
    return Questions(asked)


def rows_of(file: Hdf5, kind: str) -> dict[str, int]:
    return file.rows_by("names" if "names" in file else "ids", DATASETS[kind])


def find_stored(folder: Path, kind: str, video: Path) -> Features:
    """The features that hold a video, in any split. They give it for a question about `str(video)`."""
    paths = {find_features(folder, "", kind, split) for split in ("train", "val", "test")}
    for file in map(Hdf5, sorted(filter(None, paths))):
        rows = rows_of(file, kind)
        if name := stored_name(folder, video, rows):
            return ClipFile(file, kind, {str(video): rows[name]})
    raise InputError(f"{folder} has no {kind} features of the video {video}; give its id in those files")
