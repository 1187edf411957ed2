"""Whole models with the authors' signatures and state-dict keys."""

from .hcrn import HCRNNetwork
from .lognet import LOGNet

__all__ = ["HCRNNetwork", "LOGNet"]
