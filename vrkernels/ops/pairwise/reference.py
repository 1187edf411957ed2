from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

Score = Callable[..., Tensor]


def pair_scores(
    a: Tensor,
    b: Tensor,
    w: Tensor,
    activation: str = "tanh",
    edges: Tensor | None = None,
    edge_weight: Tensor | None = None,
    negative_slope: float = 0.2,
) -> Tensor:
    """`a [B, N, h]`, `b [B, S, h]` and `edges [B, N, S, E]` give `[B, N, S]`."""
    hidden = a[:, :, None] + b[:, None]
    if edges is not None and edge_weight is not None:
        hidden = hidden + F.linear(edges, edge_weight)
    if activation == "leaky_relu":
        return F.leaky_relu(hidden, negative_slope) @ w
    return (torch.tanh(hidden) if activation == "tanh" else torch.relu(hidden)) @ w
