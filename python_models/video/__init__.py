"""Video question answering: HCRN and ClipRN+MAC (Le's thesis, 2021, chapters 4 and 5)."""

from typing import TYPE_CHECKING

from ..core.lazy import at_first_use

if TYPE_CHECKING:
    from .cliprn import ClipRnMac
    from .config import ClipRnConfig, HcrnConfig, VideoConfig, VideoSchema
    from .hcrn.model import Hcrn

__all__ = ["ClipRnConfig", "ClipRnMac", "Hcrn", "HcrnConfig", "VideoConfig", "VideoSchema"]
# The models need only PyTorch, and their settings need the zoo's extras.
_HOMES = dict.fromkeys(__all__, ".config") | {"ClipRnMac": ".cliprn", "Hcrn": ".hcrn"}
__getattr__ = at_first_use(__name__, _HOMES)
