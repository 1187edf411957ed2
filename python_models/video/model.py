"""Builds the video model that a configuration describes."""

from .cliprn import ClipRnMac
from .config import ClipRnConfig, HcrnConfig, VideoSchema
from .hcrn.model import Hcrn


def build_model(config: HcrnConfig | ClipRnConfig, schema: VideoSchema) -> Hcrn | ClipRnMac:
    """With fresh weights."""
    return Hcrn(config, schema) if isinstance(config, HcrnConfig) else ClipRnMac(config, schema)
