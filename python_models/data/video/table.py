"""The user's own table of questions about videos."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from ...core.errors import InputError
from ...core.text import treebank_words
from ...features.folders import table_features
from ..io.feature_names import require_match, stored_name
from ..io.hdf5 import Hdf5
from ..io.question_tables import options_as_words, read_split, rows_to_extract
from ..io.recipes import read_recipe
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


def _rows(file: Hdf5, kind: str) -> dict[str, int]:
    return file.rows_by("names" if "names" in file else "ids", DATASETS[kind])


def features(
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
        file_rows = _rows(file, kind)
        if are_brought:
            asked_about = [row for row in rows if row.name in videos]
            stored_names = require_match(folder, asked_about, file_rows, file.path)
        found[kind] = ClipFile(file, kind, {video: file_rows[stored_names[video]] for video in videos})
    return found, digests


def find_stored(folder: Path, kind: str, video: Path) -> Features:
    """The features that hold a video, in any split. They give it for a question about `str(video)`."""
    paths = {find_features(folder, "", kind, split) for split in ("train", "val", "test")}
    for file in map(Hdf5, sorted(filter(None, paths))):
        rows = _rows(file, kind)
        if name := stored_name(folder, video, rows):
            return ClipFile(file, kind, {str(video): rows[name]})
    raise InputError(f"{folder} has no {kind} features of the video {video}; give its id in those files")
