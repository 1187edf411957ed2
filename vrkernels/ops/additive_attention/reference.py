from torch import Tensor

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
    return_weights: bool = False,
    score: Score = pair_scores,
) -> Tensor | tuple[Tensor, Tensor]:
    scores = score(query, keep_rows(key, mask), weight)
    share = masked_softmax(scores, None if mask is None else mask[:, None])
    if gate is not None:
        share = share * keep(gate, mask)[:, None]
    out = share @ keep_rows(value, mask)
    return (out, share) if return_weights else out
