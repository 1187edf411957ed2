"""Image question answering: LOGNet, MAC, UpDn and GAP (Le's thesis, 2021, chapters 6 and 7)."""

from .config import ImageConfig, ImageSchema
from .model import ImageModel

__all__ = ["ImageConfig", "ImageModel", "ImageSchema"]
