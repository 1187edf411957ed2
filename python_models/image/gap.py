"""What GAP adds to a backbone's attention: its map from phrases to words, and its loss."""

import torch
from torch import Tensor, nn

from vrkernels.nn.init import linear
from vrkernels.ops.masking import masked_softmax


class EntitiesToWords(nn.Module):
    """Eq. 7.16: each entity shares its attention among its own words, given what was seen."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.entity = linear(dim, dim)
        self.seen = linear(dim, dim, bias=False)

    def forward(
        self, attention: Tensor, entities: Tensor, spans: Tensor, words: Tensor, seen: Tensor
    ) -> Tensor:
        """`attention [B, T]`, with the entities' `spans [B, T, 2]`, gives `[B, S]`."""
        place = torch.arange(words.shape[1], device=words.device)
        inside = (spans[..., :1] <= place) & (place < spans[..., 1:])
        scores = (self.entity(entities) + self.seen(seen)[:, None]) @ words.mT
        return (attention[:, None] @ masked_softmax(scores, inside))[:, 0]


def divergence(prior: Tensor, attention: Tensor) -> Tensor:
    """Eqs. 7.17 and 7.18, as the batch's mean. An all-zero prior adds nothing."""
    return (torch.xlogy(prior, prior) - prior * (attention.float() + 1e-8).log()).sum(1).mean()
