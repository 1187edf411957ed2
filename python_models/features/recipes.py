"""How features are made. A feature file and a run each keep their recipe, and `predict` repeats it.

A stored recipe lacks the fields that were added after it. So their defaults are 0 or "", which
keep the earlier behaviour.
"""

from pathlib import Path
from typing import Annotated, Any

import msgspec

from ..core.errors import InputError
from ..core.settings import Count
from ..data.video.features import DATASETS

BACKBONE = "microsoft/resnet-50"
GROUNDER = "google/owlvit-base-patch32"
DIFFERENCE = "difference"
NO_MOTION = "none"
# In revision 0, the backbone's processor crops each frame, motion is blind to the direction of
# time, and detected regions may repeat each other.
REVISION = 1
Revision = Annotated[int, msgspec.Meta(ge=0, le=REVISION)]
Stage = Annotated[int, msgspec.Meta(ge=0)]  # of the backbone's hidden states; 0 is its last


class VideoRecipe(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How a video's appearance and motion features are made."""

    backbone: str = BACKBONE
    motion: str = DIFFERENCE  # or `none`, or a `MotionBackbone` as MODULE:FUNCTION
    clips: Count = 8
    frames: Count = 16
    maps: Annotated[int, msgspec.Meta(ge=0, le=14)] = 0  # the side of a frame's feature map; 0 pools it
    stage: Stage = 0
    revision: Revision = 0

    def files(self, folder: Path) -> dict[str, Path]:
        """The file that each dataset goes to."""
        kinds = ["appearance"] if self.motion == NO_MOTION else ["appearance", "motion"]
        return {DATASETS[kind]: folder / f"videos_{kind}_feat.h5" for kind in kinds}

    @property
    def runs_code(self) -> bool:
        return self.motion not in (DIFFERENCE, NO_MOTION)


class ImageRecipe(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How an image's regions are found and described."""

    detector: str = GROUNDER
    regions: Count = 36
    grid: Annotated[int, msgspec.Meta(ge=0, le=32)] = 0  # the side of a grid, in place of detected regions
    backbone: str = ""  # of the grid
    stage: Stage = 0
    revision: Revision = 0

    def files(self, folder: Path) -> dict[str, Path]:
        """The file that each dataset goes to."""
        return dict.fromkeys(("features", "boxes"), folder / "images_region_feat.h5")


Recipe = VideoRecipe | ImageRecipe
RECIPES: dict[str, type[Recipe]] = {"video": VideoRecipe, "image": ImageRecipe}


def to_recipe(kind: str, fields: dict[str, Any], where: object) -> Recipe:
    """Checks the fields of a `video` or `image` recipe. `where` begins the message if one is bad."""
    try:
        return msgspec.convert(fields, RECIPES[kind])
    except msgspec.ValidationError as error:
        raise InputError(f"{where}: {error}") from error
