"""Starting weights under which a hidden layer on `[direction, features]` can match the two at once.

A score should rise where a direction asks for a feature that the node has, which is a product of the
two. From ordinary random weights a layer on their concatenation takes very long to find products.
Here each hidden unit starts as a switch, which one feature turns on, and which then passes the
direction on. Nothing says what a feature or a word means, and all weights train as usual.
"""

import torch
from torch import Tensor

_STRENGTH = 4.0  # what a feature adds to its switch
THRESHOLD = -_STRENGTH / 2  # a switch's bias
SCORE = 0.25  # a switch's weight in the score
_NOISE = 0.1


def switches(features: int, units: int) -> Tensor:
    """`[features, units]`. They are dealt to each other in turn, so that none of either is left over."""
    turn = max(1, min(features, units))
    belongs = (torch.arange(features)[:, None] - torch.arange(units)) % turn == 0
    return _STRENGTH * belongs + _NOISE * torch.randn(features, units)


def pair_switches(node_dim: int, edge_dim: int, units: int) -> tuple[Tensor, Tensor]:
    """Weights `[2 * node_dim + edge_dim, units]` for an edge's target, flags and source, and biases.

    Some units need a feature at both ends. Whether two ends agree is a parity, which has no slope to follow.
    """
    both = min(node_dim, units // 4)
    weights = switches(2 * node_dim + edge_dim, units - both)
    at_an_end = [switches(node_dim, both) for _ in range(2)]
    at_both = torch.cat([at_an_end[0], torch.zeros(edge_dim, both), at_an_end[1]])
    biases = torch.full((units,), THRESHOLD)
    biases[units - both :] -= _STRENGTH
    return torch.cat([weights, at_both], 1), biases


def twinned(half: Tensor, units: int, sign: float = 1) -> Tensor:
    """Repeats the units of the last axis.

    A twin has the same feature, but the opposite direction and the opposite weight in the score. The
    feature's own share of the score then cancels, and its product with the direction remains.
    """
    return torch.cat([half, sign * half], -1)[..., :units]
