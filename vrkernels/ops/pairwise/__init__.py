"""Pairwise scores `w · act(a + b)`, the core of `pair_scores`, `additive_attention` and `soft_path`."""

from typing import NamedTuple

from torch import Tensor

ACTIVATIONS = ("tanh", "relu", "leaky_relu")


def activation_name(relu: bool, negative_slope: float) -> str:
    return "tanh" if not relu else "leaky_relu" if negative_slope else "relu"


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
