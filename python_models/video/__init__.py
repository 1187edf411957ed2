"""Video question answering: HCRN and ClipRN+MAC (Le's thesis, 2021, chapters 4 and 5)."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .cliprn import ClipRnMac
    from .config import ClipRnConfig, HcrnConfig, VideoConfig, VideoSchema
    from .hcrn.model import Hcrn

__all__ = ["ClipRnConfig", "ClipRnMac", "Hcrn", "HcrnConfig", "VideoConfig", "VideoSchema"]
_MODULES = {"ClipRnMac": ".cliprn", "Hcrn": ".hcrn"}


def __getattr__(name: str) -> Any:
    """Imports on first use, as the models need only PyTorch and their settings need the zoo's extras."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES.get(name, ".config"), __name__), name)
