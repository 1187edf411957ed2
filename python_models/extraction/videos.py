"""Appearance and motion features of a video's clips."""

import pkgutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import av
import msgspec
import numpy as np
import torch
import torch.nn.functional as F
import transformers

from ..data.video.features import DATASETS, clip_frames
from ..errors import InputError, UnreadableMedia
from ..pretrained_models import from_pretrained
from ..training.settings import Count
from .store import Arrays

SIDE = 224  # of a frame, as in HCRN
DIFFERENCE, NO_MOTION = "difference", "none"
_FRAMES_A_CALL = 32
MotionBackbone = Callable[[np.ndarray], Any]  # uint8 [clips, frames, SIDE, SIDE, 3] to [clips, channels]


class VideoRecipe(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    backbone: str = "microsoft/resnet-50"
    motion: str = DIFFERENCE  # or `none`, or a `MotionBackbone` as MODULE:FUNCTION
    clips: Count = 8
    frames: Count = 16
    maps: Annotated[int, msgspec.Meta(ge=0, le=14)] = 0  # the side of a frame's feature map; 0 pools it


def _decoded(path: Path) -> Iterator[av.VideoFrame]:
    # Given an open file and no protocols, FFmpeg cannot follow a playlist to other files or hosts.
    with path.open("rb") as file, av.open(file, "r", options={"protocol_whitelist": "none"}) as container:
        if not container.streams.video:
            raise UnreadableMedia(f"{path}: it has no video stream")
        yield from container.decode(video=0)


def read_clips(path: Path, clips: int, frames: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct frames that the clips need, and each clip's `[clips, frames]` places among them.

    Decodes twice, as a header's frame count is often wrong and a long video would not fit in memory.
    """
    try:
        if not (total := sum(1 for _ in _decoded(path))):
            raise UnreadableMedia(f"{path}: it has no frames")
        numbers, places = np.unique(clip_frames(total, clips, frames), return_inverse=True)
        wanted = set(numbers.tolist())
        pictures = [
            frame.to_ndarray(format="rgb24", width=SIDE, height=SIDE, interpolation="BICUBIC")
            for number, frame in enumerate(_decoded(path))
            if number in wanted
        ]
    except (av.FFmpegError, OSError) as error:
        raise UnreadableMedia(f"{path}: {error.strerror}") from error
    return np.stack(pictures), places.reshape(clips, frames)


class VideoExtractor:
    def __init__(self, recipe: VideoRecipe, device: torch.device) -> None:
        self.recipe, self.device, self.motion = recipe, device, None
        if recipe.motion not in (DIFFERENCE, NO_MOTION):
            try:
                self.motion = pkgutil.resolve_name(recipe.motion)
            except (ImportError, AttributeError, ValueError) as error:
                raise InputError(f"--motion must be difference, none or MODULE:FUNCTION: {error}") from error
        self.processor = from_pretrained(transformers.AutoProcessor, recipe.backbone)
        self.backbone = from_pretrained(transformers.AutoModel, recipe.backbone).to(device).eval()

    def _describe(self, pictures: np.ndarray, side: int) -> np.ndarray:
        """`[pictures, channels]`, then `side, side` if that is not 0."""
        found = []
        for first in range(0, len(pictures), _FRAMES_A_CALL):
            inputs = self.processor(
                images=list(pictures[first : first + _FRAMES_A_CALL]), return_tensors="pt"
            )
            states = self.backbone(**inputs.to(self.device)).last_hidden_state.float()
            if states.dim() == 3:  # a transformer's patches, after its class tokens
                patches = int(states.shape[1] ** 0.5)
                states = states[:, -(patches**2) :].mT.unflatten(2, (patches, patches))
            found.append(F.adaptive_avg_pool2d(states, side) if side else states.mean((2, 3)))
        return torch.cat(found).cpu().numpy()

    @torch.no_grad()
    def __call__(self, path: Path) -> Arrays:
        pictures, places = read_clips(path, self.recipe.clips, self.recipe.frames)
        found = {DATASETS["appearance"]: self._describe(pictures, self.recipe.maps)[places]}
        if self.motion is not None:
            motion = torch.as_tensor(self.motion(pictures[places])).float().cpu().numpy()
            if motion.ndim != 2 or len(motion) != len(places):
                raise InputError(f"{self.recipe.motion} gave {list(motion.shape)}, not [clips, channels]")
            found[DATASETS["motion"]] = motion
        elif self.recipe.motion == DIFFERENCE:
            steps = (
                np.diff(pictures[clip].astype(np.int16), axis=0, prepend=pictures[clip[:1]])
                for clip in places
            )
            changes = np.stack([np.abs(step).max(0).astype(np.uint8) for step in steps])
            found[DATASETS["motion"]] = self._describe(changes, 0)
        return found
