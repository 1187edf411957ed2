"""Appearance and motion features, read lazily and joined to questions by id."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from ...errors import InputError
from ..io.files import find_files
from ..io.hdf5 import Hdf5
from ..io.recipes import read_recipe
from ..preprocessed import narrowed
from .questions import VideoQuestion, require_videos

DATASETS = {"appearance": "resnet_features", "motion": "resnext_features"}
_AXES = {"appearance": ("videos", "clips", "frames", "channels"), "motion": ("videos", "clips", "channels")}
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


class ClipFile:
    """The layout of HCRN's authors. Each file has its own order of videos."""

    def __init__(self, file: Hdf5, kind: str) -> None:
        self.file, self.dataset, self.name = file, DATASETS[kind], str(file.path)
        shape, axes = file.shape(self.dataset), _AXES[kind]
        if len(shape) not in (len(axes), 6 if kind == "appearance" else 3) or 0 in shape[1:]:
            raise InputError(f"{file.path}: {self.dataset} is {list(shape)}, not [{', '.join(axes)}]")
        self.shape, self.recipe = shape[1:], read_recipe(file)
        self.by_name = "names" in file.file
        self.rows = file.rows_by("names" if self.by_name else "ids", shape[0])

    def row(self, question: VideoQuestion) -> int | None:
        if not self.by_name:
            return self.rows.get(question.video)
        names = question.video_name, f"video{question.video}", f"vid{question.video}", question.video
        return next((self.rows[name] for name in names if name in self.rows), None)

    def __call__(self, question: VideoQuestion) -> np.ndarray:
        return self.file.read(self.dataset, self.row(question))


class FrameFile:
    """TVQA's layout: a `[frames, channels]` dataset for each video, which is cut into clips here."""

    def __init__(self, file: Hdf5, questions: Sequence[VideoQuestion]) -> None:
        self.file, self.name, self.recipe = file, str(file.path), None
        require_videos(
            questions, lambda question: question.video in file.file, f"{file.path} has no features"
        )
        channels = file.shape(questions[0].video)[-1]
        for video in {question.video for question in questions}:
            if (shape := file.shape(video))[1:] != (channels,) or not shape[0]:
                raise InputError(f"{file.path}: {video} is {list(shape)}, not [frames, {channels}]")
        self.shape: tuple[int, ...] = (*_TVQA_CLIPS, channels)

    def __call__(self, question: VideoQuestion) -> np.ndarray:
        frames = self.file.read(question.video)
        return frames[clip_frames(len(frames), *_TVQA_CLIPS)]


def open_features(folder: Path, task: str, kind: str, questions: Sequence[VideoQuestion]) -> Features:
    names = rf".*{kind}_feat.*" + ("|tvqa_imagenet.*" if kind == "appearance" else "")
    found = narrowed(find_files(folder, rf"({names})\.(h5|hdf5)"), task)
    if len(found) > 1:
        raise InputError(f"{folder} has more than one file of {kind} features: {found[0]} and {found[1]}")
    if not found:
        without = ", or train without them: --set motion_at=" if kind == "motion" else ""
        raise InputError(f"{folder} has no *_{kind}_feat.h5; make it with `vrzoo extract`{without}")
    file = Hdf5(found[0])
    if found[0].name.lower().startswith("tvqa_imagenet"):
        return FrameFile(file, questions)
    features = ClipFile(file, kind)
    require_videos(
        questions, lambda question: features.row(question) is not None, f"{found[0]} has no features"
    )
    return features
