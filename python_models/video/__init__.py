"""Video question answering: HCRN and ClipRN+MAC (Le's thesis, 2021, chapters 4 and 5)."""

from .cliprn import ClipRnMac
from .config import ClipRnConfig, HcrnConfig, VideoSchema
from .hcrn import Hcrn

__all__ = ["ClipRnConfig", "ClipRnMac", "Hcrn", "HcrnConfig", "VideoSchema"]
