from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from ..dropout import seeded_dropout
from ..masking import keep, keep_rows, masked_softmax
from ..pairwise.reference import Score, pair_scores


def additive_attention(
    query: Tensor,
    key: Tensor,
    weight: Tensor,
    value: Tensor,
    *,
    gate: Tensor | None = None,
    mask: Tensor | None = None,
    activation: str = "tanh",
    negative_slope: float = 0.2,
    dropout_p: float = 0.0,
    seed: Tensor | None = None,
    return_weights: bool = False,
    edges: Tensor | None = None,
    edge_weight: Tensor | None = None,
    score: Score = pair_scores,
) -> Tensor | tuple[Tensor, Tensor]:
    has_heads = query.dim() == 4
    if gate is not None:
        gate = gate[:, None, None] if has_heads else gate[:, None]
    if mask is not None:
        mask = mask if mask.dim() == 3 else mask[:, None]
        edges = None if edges is None else keep_rows(edges, mask)
        mask = mask[:, None] if has_heads else mask
        used_keys = mask.any(-2)
        query = keep_rows(query, mask.any(-1))
        key = keep_rows(key, used_keys)
        value = keep_rows(value, used_keys)
        gate = None if gate is None else keep(gate, used_keys[..., None, :])

    if activation == "leaky_relu":
        score = partial(score, negative_slope=negative_slope)
    if not has_heads:
        scores = score(query, key, weight, activation, edges, edge_weight)
    elif weight.shape[0]:  # head by head, so that each reduction is a matrix-vector product
        projections = [None] * weight.shape[0] if edge_weight is None else edge_weight.unbind()
        heads = zip(query.unbind(1), key.unbind(1), weight.unbind(), projections, strict=True)
        scores = torch.stack([score(q, k, w, activation, edges, own) for q, k, w, own in heads], 1)
    else:
        scores = query @ key.mT  # empty, and of the right shape

    share = masked_softmax(scores, mask)
    if gate is not None:
        share = share * gate
    if dropout_p:
        share = F.dropout(share, dropout_p) if seed is None else seeded_dropout(share, dropout_p, seed, 0)
    out = share @ value
    return (out, share) if return_weights else out
