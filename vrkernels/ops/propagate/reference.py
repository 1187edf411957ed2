from collections.abc import Sequence

import torch
from torch import Tensor

from ..masking import keep, masked_softmax
from ..noisy_or import noisy_or


def allowed_edges(mask: Tensor | None, edge_mask: Tensor | None) -> Tensor | None:
    if mask is None:
        return edge_mask
    both = mask[:, :, None] & mask[:, None]
    return both if edge_mask is None else both & edge_mask


def step(mass: Tensor, logits: Tensor, allowed: Tensor | None, norm: str) -> Tensor:
    if norm == "softmax":
        return (mass[:, None] @ masked_softmax(logits, allowed))[:, 0]
    weights = (logits if allowed is None else logits.masked_fill(~allowed, -torch.inf)).sigmoid()
    if norm == "sigmoid":
        return (mass[:, None] @ weights)[:, 0]
    sent = mass[..., None] * weights
    return noisy_or((1 - sent).prod(-2), (-sent.detach()).log1p().sum(-2))


def propagate(
    start: Tensor,
    logits: Tensor,
    *,
    mask: Tensor | None = None,
    edge_mask: Tensor | None = None,
    norm: str | Sequence[str] = "softmax",
) -> Tensor:
    allowed = allowed_edges(mask, edge_mask)
    path = [keep(start, mask)]
    for t, scores in enumerate(logits.unbind(1)):
        path.append(step(path[-1], scores, allowed, norm if isinstance(norm, str) else norm[t]))
    return torch.stack(path, 1)
