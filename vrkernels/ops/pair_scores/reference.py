from torch import Tensor

from ..pairwise import reference as core


def pair_scores(
    a: Tensor,
    b: Tensor,
    weight: Tensor,
    *,
    activation: str = "tanh",
    edges: Tensor | None = None,
    edge_weight: Tensor | None = None,
    negative_slope: float = 0.2,
    score: core.Score = core.pair_scores,
) -> Tensor:
    return score(a, b, weight, activation, edges, edge_weight, negative_slope)
