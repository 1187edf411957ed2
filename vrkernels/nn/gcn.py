"""LOGNet's graph convolutional network (GCN), as a module."""

from torch import Tensor, nn

from ..ops.arguments import check_int, check_probability
from ..ops.lowrank_gcn import MAX_LAYERS, lowrank_gcn
from .init import xavier, zeros


class LowRankGCN(nn.Module):
    """Residual graph convolutions on the adjacency `factor factorᵀ`; owns the weights of `lowrank_gcn`.

    Args:
        dim: the width of a node.
        layers: how many convolutions follow each other.
        dropout: within each layer, in training.
        tied: use the same weights in every layer.
    """

    def __init__(self, dim: int, layers: int, *, dropout: float = 0.0, tied: bool = True) -> None:
        super().__init__()
        self.dim = check_int("dim", dim, 1)
        self.layers = check_int("layers", layers, 1, MAX_LAYERS)
        self.dropout = check_probability("dropout", dropout)
        stack = () if tied else (layers,)
        self.w1 = xavier(*stack, dim, dim)
        self.b1 = zeros(*stack, dim)
        self.w2 = xavier(*stack, dim, dim)

    def forward(self, x: Tensor, factor: Tensor, mask: Tensor | None = None) -> Tensor:
        """`x [B, N, dim]`, `factor [B, N, r]` and `mask [B, N]` give `[B, N, dim]`."""
        dropout_p = self.dropout if self.training else 0.0
        return lowrank_gcn(
            x, factor, self.w1, self.b1, self.w2, layers=self.layers, dropout_p=dropout_p, mask=mask
        )

    def extra_repr(self) -> str:
        return f"dim={self.dim}, layers={self.layers}, dropout={self.dropout}"
