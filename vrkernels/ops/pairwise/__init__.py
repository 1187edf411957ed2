"""Pairwise scores `w · act(a + b)`, the core of `additive_attention` and `soft_path`."""

from typing import NamedTuple

from torch import Tensor


class Pairs(NamedTuple):
    source: Tensor  # [B, T, N, h]
    target: Tensor  # [B, T, S, h]
    weight: Tensor  # [T, h]
    source_mask: Tensor | None = None  # [B, N]
    target_mask: Tensor | None = None  # [B, S]
    edges: Tensor | None = None  # [B, N, S, E]
    edge_weight: Tensor | None = None  # [T, h, E]
    edge_mask: Tensor | None = None  # [B, N, S]
    relu: bool = False  # otherwise tanh
    negative_slope: float = 0.0  # of the ReLU, which it makes leaky
