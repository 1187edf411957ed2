"""LOGNet's graph convolutional network (GCN), as a module."""

import torch
from torch import Tensor, nn

from ..ops.arguments import check_int, check_probability
from ..ops.lowrank_gcn import MAX_LAYERS, lowrank_gcn
from .init import Device, Factory, reset_biases, reset_weights, xavier, zeros


class LowRankGCN(nn.Module):
    """Residual graph convolutions on the adjacency `factor factorᵀ`; owns the weights of `lowrank_gcn`.

    Args:
        dim: the width of a node.
        layers: how many convolutions follow each other.
        dropout: within each layer, in training.
        tied: use the same weights in every layer.
        device, dtype: of the parameters.
    """

    def __init__(
        self,
        dim: int,
        layers: int,
        *,
        dropout: float = 0.0,
        tied: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        factory = Factory(device=device, dtype=dtype)
        self.dim = check_int("dim", dim, 1)
        self.layers = check_int("layers", layers, 1, MAX_LAYERS)
        self.dropout = check_probability("dropout", dropout)
        stack = () if tied else (layers,)
        self.w1 = xavier(*stack, dim, dim, **factory)
        self.b1 = zeros(*stack, dim, **factory)
        self.w2 = xavier(*stack, dim, dim, **factory)

    def reset_parameters(self) -> None:
        reset_weights(self.w1, self.w2)
        reset_biases(self.b1)

    def forward(self, x: Tensor, factor: Tensor, mask: Tensor | None = None) -> Tensor:
        """`x [B, N, dim]`, `factor [B, N, r]` and `mask [B, N]` give `[B, N, dim]`."""
        dropout_p = self.dropout if self.training else 0.0
        return lowrank_gcn(
            x, factor, self.w1, self.b1, self.w2, layers=self.layers, dropout_p=dropout_p, mask=mask
        )

    def extra_repr(self) -> str:
        return f"dim={self.dim}, layers={self.layers}, dropout={self.dropout}"
