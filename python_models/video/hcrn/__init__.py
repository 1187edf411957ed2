"""Hierarchical Conditional Relation Networks (thesis chapter 5)."""

from .model import Hcrn

__all__ = ["Hcrn"]
