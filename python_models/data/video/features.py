"""Appearance and motion features, read lazily and joined to questions by id."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from ...core.errors import InputError
from ..io.files import find_files, only_file
from ..io.hdf5 import Hdf5
from ..io.recipes import read_recipe
from ..preprocessed import narrowed
from ..splits import files_for_split
from .questions import VideoQuestion, require_videos

DATASETS = {"appearance": "resnet_features", "motion": "resnext_features"}
_AXES = {"appearance": ("videos", "clips", "frames", "channels"), "motion": ("videos", "clips", "channels")}
_FILES = {
    "appearance": r".*appearance_feat.*|app_feat.*|tvqa_imagenet.*",
    "motion": r".*motion_feat.*|mot_feat.*",
}
_SEGMENTS_A_CLIP = 4  # in NExT-QA's features
_TVQA_CLIPS = 6, 8  # clips, and frames in each


class Features(Protocol):
    """A video's appearance is `[clips, frames, channels]`, or with `height, width` after those."""

    name: str

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one video."""

    @property
    def recipe(self) -> dict[str, Any] | None:
        """How `vrzoo extract` made them, if it did."""

    def __call__(self, question: VideoQuestion) -> np.ndarray: ...


def clip_frames(total: int, clips: int, frames: int) -> np.ndarray:
    """`[clips, frames]` frame numbers, as HCRN's authors choose them."""
    centres = np.linspace(0, total, clips + 2).astype(int)[1:-1]
    return (centres[:, None] + np.arange(frames) - frames // 2).clip(0, total - 1)


def _rows_by_video(
    rows: Mapping[str, int], questions: Sequence[VideoQuestion], by_name: bool
) -> dict[str, int]:
    """One way of naming videos serves a whole file, so that a missing one is not taken for another."""
    namings = ["{name}", "video{id}", "vid{id}", "{id}"] if by_name else ["{id}"]
    videos = {question.video: question.video_name for question in questions}
    matches = [
        {
            video: rows[key]
            for video, name in videos.items()
            if (key := naming.format(id=video, name=name)) in rows
        }
        for naming in namings
    ]
    return max(matches, key=len)


def _join(file: Hdf5, dataset: str, questions: Sequence[VideoQuestion]) -> dict[str, int]:
    by_name = "names" in file
    rows = _rows_by_video(file.rows_by("names" if by_name else "ids", dataset), questions, by_name)
    require_videos(questions, lambda question: question.video in rows, f"{file.path} has no features")
    return rows


class ClipFile:
    """The layout of HCRN's authors, and ours. Each file has its own order of videos."""

    def __init__(self, file: Hdf5, kind: str, rows: dict[str, int]) -> None:
        self.file = file
        self.name = str(file.path)
        self.dataset = DATASETS[kind]
        shape = file.shape(self.dataset)
        axes = _AXES[kind]
        has_maps = kind == "appearance" and len(shape) == len(axes) + 2  # a height and a width too
        if not (len(shape) == len(axes) or has_maps) or 0 in shape[1:]:
            raise InputError(f"{file.path}: {self.dataset} is {list(shape)}, not [{', '.join(axes)}]")
        self.shape = shape[1:]
        self.recipe = read_recipe(file)
        self.rows = rows

    def __call__(self, question: VideoQuestion) -> np.ndarray:
        return self.file.read(self.dataset, self.rows[question.video])


class JointFile:
    """NExT-QA's layout: for each of a video's segments, one frame's appearance and then its motion.

    Four segments make a clip, whose motion is their mean.
    """

    def __init__(self, file: Hdf5, kind: str, questions: Sequence[VideoQuestion]) -> None:
        self.file = file
        self.name = str(file.path)
        self.recipe = None
        self.of_motion = kind == "motion"
        shape = file.shape("feat")
        if len(shape) != 3 or 0 in shape[1:] or shape[1] % _SEGMENTS_A_CLIP or shape[2] % 2:
            raise InputError(f"{file.path}: feat is {list(shape)}, not like [videos, 16, 4096]")
        clips = shape[1] // _SEGMENTS_A_CLIP
        channels = shape[2] // 2
        self.shape = (clips, channels) if self.of_motion else (clips, _SEGMENTS_A_CLIP, channels)
        self.rows = _join(file, "feat", questions)

    def __call__(self, question: VideoQuestion) -> np.ndarray:
        segments = self.file.read("feat", self.rows[question.video])
        appearance, motion = np.split(segments.reshape(self.shape[0], _SEGMENTS_A_CLIP, -1), 2, -1)
        return motion.mean(1) if self.of_motion else appearance


class FrameFile:
    """TVQA's layout: a `[frames, channels]` dataset for each video, which is cut into clips here."""

    def __init__(self, file: Hdf5, questions: Sequence[VideoQuestion]) -> None:
        self.file = file
        self.name = str(file.path)
        self.recipe = None
        require_videos(questions, lambda question: question.video in file, f"{file.path} has no features")
        channels = file.shape(questions[0].video)[-1]
        for video in {question.video for question in questions}:
            if (shape := file.shape(video))[1:] != (channels,) or not shape[0]:
                raise InputError(f"{file.path}: {video} is {list(shape)}, not [frames, {channels}]")
        self.shape: tuple[int, ...] = (*_TVQA_CLIPS, channels)

    def __call__(self, question: VideoQuestion) -> np.ndarray:
        frames = self.file.read(question.video)
        return frames[clip_frames(len(frames), *_TVQA_CLIPS)]


def find_features(folder: Path, task: str, kind: str, split: str = "") -> Path | None:
    """The file for the task and the split. Ids are the same in all splits, so one file may serve them all."""
    found = narrowed(find_files(folder, rf"({_FILES[kind]})\.(h5|hdf5)"), task)
    found = found or find_files(folder, r"app_mot\w*\.(h5|hdf5)")
    if len(found) > 1:
        # A `val` without files of its own is a part of `train`.
        found = files_for_split(found, split, folder) or files_for_split(found, "train", folder) or found
    return only_file(found, folder, f"file of {kind} features") if found else None


def open_features(
    folder: Path, task: str, kind: str, questions: Sequence[VideoQuestion], split: str = ""
) -> Features:
    """The `appearance` or `motion` features, which must cover every video that is asked about."""
    path = find_features(folder, task, kind, split)
    if path is None:
        without = ", or train without them: --set motion_at=" if kind == "motion" else ""
        raise InputError(f"{folder} has no *_{kind}_feat.h5; make it with `vrzoo extract`{without}")
    file = Hdf5(path)
    if path.name.lower().startswith("tvqa_imagenet"):
        return FrameFile(file, questions)
    if path.name.lower().startswith("app_mot"):
        return JointFile(file, kind, questions)
    return ClipFile(file, kind, _join(file, DATASETS[kind], questions))
