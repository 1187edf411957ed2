"""Soft paths (Haurilet, Roitberg and Stiefelhagen, CVPR 2019)."""

from .forms import SoftPathConfig
from .model import SoftPathModel

__all__ = ["SoftPathConfig", "SoftPathModel"]
