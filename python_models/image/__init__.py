"""Image question answering: LOGNet, MAC, UpDn and GAP (Le's thesis, 2021, chapters 6 and 7)."""

from typing import TYPE_CHECKING

from ..core.lazy import at_first_use

if TYPE_CHECKING:
    from .config import ImageConfig, ImageSchema
    from .model import ImageModel

__all__ = ["ImageConfig", "ImageModel", "ImageSchema"]
# The models need only PyTorch, and their settings need the zoo's extras.
__getattr__ = at_first_use(__name__, dict.fromkeys(__all__, ".config") | {"ImageModel": ".model"})
