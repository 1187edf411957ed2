from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

Score = Callable[..., Tensor]


def pair_scores(
    source: Tensor,
    target: Tensor,
    weight: Tensor,
    activation: str = "tanh",
    edges: Tensor | None = None,
    edge_weight: Tensor | None = None,
    negative_slope: float = 0.2,
) -> Tensor:
    """`source [B, N, h]`, `target [B, S, h]` and `edges [B, N, S, E]` give `[B, N, S]`."""
    hidden = source[:, :, None] + target[:, None]
    if edges is not None and edge_weight is not None:
        hidden = hidden + F.linear(edges, edge_weight)
    if activation == "leaky_relu":
        return F.leaky_relu(hidden, negative_slope) @ weight
    return (torch.tanh(hidden) if activation == "tanh" else torch.relu(hidden)) @ weight
