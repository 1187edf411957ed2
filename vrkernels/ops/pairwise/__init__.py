"""Pairwise scores `w · act(a + b)`, the core of `additive_attention` and `soft_path`."""

from typing import Any, NamedTuple

from torch import Tensor


class _Pairs(NamedTuple):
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


class Pairs(_Pairs):  # TEMPORARY, until the Triton kernels take `negative_slope`
    def _asdict(self) -> dict[str, Any]:
        return {name: value for name, value in super()._asdict().items() if name != "negative_slope"}
