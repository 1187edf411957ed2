"""Whole models with the authors' signatures and state-dict keys."""

from .hcrn import HCRNNetwork

__all__ = ["HCRNNetwork"]
