"""Image question answering: LOGNet, MAC, UpDn and GAP (Le's thesis, 2021, chapters 6 and 7)."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .config import ImageConfig, ImageSchema
    from .model import ImageModel

__all__ = ["ImageConfig", "ImageModel", "ImageSchema"]


def __getattr__(name: str) -> Any:
    """Imports on first use, as the model needs only PyTorch and its settings need the zoo's extras."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(".model" if name == "ImageModel" else ".config", __name__), name)
