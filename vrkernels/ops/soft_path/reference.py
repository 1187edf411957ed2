from collections.abc import Sequence

import torch
from torch import Tensor

from ..masking import keep, keep_rows
from ..pairwise.reference import Score, pair_scores
from ..propagate.reference import allowed_edges, step


def soft_path(
    start: Tensor,
    source: Tensor,
    target: Tensor,
    weight: Tensor,
    bias: Tensor,
    *,
    edges: Tensor | None = None,
    edge_weight: Tensor | None = None,
    mask: Tensor | None = None,
    edge_mask: Tensor | None = None,
    norm: str | Sequence[str] = "softmax",
    activation: str = "tanh",
    score: Score = pair_scores,
) -> Tensor:
    allowed = allowed_edges(mask, edge_mask)
    path = [keep(start, mask)]
    if mask is not None:
        source = keep_rows(source, mask[:, None])
        target = keep_rows(target, mask[:, None])
    if edges is not None:
        edges = keep_rows(edges, allowed)
    for t, (a, b) in enumerate(zip(source.unbind(1), target.unbind(1), strict=True)):
        projection = None if edge_weight is None else edge_weight[t]
        logits = score(a, b, weight[t], activation, edges, projection) + bias[t]
        path.append(step(path[-1], logits, allowed, norm if isinstance(norm, str) else norm[t]))
    return torch.stack(path, 1)
