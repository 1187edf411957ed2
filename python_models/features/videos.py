"""Appearance and motion features of a video's clips."""

import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..core.errors import InputError
from ..data.io.frames import read_frames
from ..data.video.features import DATASETS, clip_frames
from .backbone import Backbone
from .recipes import DIFFERENCE, VideoRecipe
from .store import Arrays

SIDE = 224  # of a frame, as in HCRN
MotionBackbone = Callable[[np.ndarray], Any]  # uint8 [clips, frames, SIDE, SIDE, 3] to [clips, channels]
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def read_clips(path: Path, clips: int, frames: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct frames that the clips need, and each clip's `[clips, frames]` places among them."""
    return read_frames(path, lambda total: clip_frames(total, clips, frames), SIDE)


def _steps(clip: np.ndarray) -> np.ndarray:
    """Each frame less the one before it; the first is zero."""
    return np.diff(clip.astype(np.int16), axis=0, prepend=clip[:1])


def largest_change(clip: np.ndarray) -> np.ndarray:
    """Revision 0's picture of a clip, which is the same for the clip played backwards."""
    return np.abs(_steps(clip)).max(0).astype(np.uint8)


def motion_picture(clip: np.ndarray) -> np.ndarray:
    """One picture of what happens in uint8 `[frames, height, width, 3]`.

    Red is a pixel's largest change. Green weights changes by how late they come, like a motion
    history image. Blue is grey, plus the brightness of the late frames less that of the early ones,
    like a dynamic image. So a clip played backwards has the same red, and another green and blue.
    """
    changes = np.abs(_steps(clip)).max(-1)
    lateness = np.linspace(0, 1, len(clip), dtype=np.float32)
    history = (changes * lateness[:, None, None]).max(0)
    weights = lateness - lateness.mean()
    trend = np.tensordot(weights, clip @ _LUMA, 1) / max(np.abs(weights).sum(), 1e-6)
    return np.stack([changes.max(0), history, 127.5 + trend], -1).clip(0, 255).astype(np.uint8)


class VideoExtractor:
    """Called with a video's path, it gives its features by their dataset's name."""

    def __init__(self, recipe: VideoRecipe, device: torch.device) -> None:
        self.recipe = recipe
        self.device = device
        self.motion: MotionBackbone | None = None
        if recipe.runs_code:
            try:
                self.motion = pkgutil.resolve_name(recipe.motion)
            except (ImportError, AttributeError, ValueError) as error:
                raise InputError(f"--motion must be difference, none or MODULE:FUNCTION: {error}") from error
            if not callable(self.motion):
                raise InputError(f"--motion {recipe.motion} is not a function")
        self.backbone = Backbone(recipe.backbone, recipe.stage, device, crops=recipe.revision == 0)

    @torch.no_grad()
    def __call__(self, path: Path) -> Arrays:
        pictures, places = read_clips(path, self.recipe.clips, self.recipe.frames)
        found = {DATASETS["appearance"]: self.backbone(pictures, self.recipe.maps)[places]}
        if self.motion is not None:
            motion = torch.as_tensor(self.motion(pictures[places])).float().cpu().numpy()
            if motion.ndim != 2 or len(motion) != len(places):
                raise InputError(f"{self.recipe.motion} gave {list(motion.shape)}, not [clips, channels]")
            found[DATASETS["motion"]] = motion
        elif self.recipe.motion == DIFFERENCE:
            summary = motion_picture if self.recipe.revision else largest_change
            found[DATASETS["motion"]] = self.backbone(np.stack([summary(pictures[clip]) for clip in places]))
        return found
