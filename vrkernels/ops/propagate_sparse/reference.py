from collections.abc import Sequence

import torch
from torch import Tensor

from ..noisy_or import noisy_or


def _step(mass: Tensor, source: Tensor, target: Tensor, logits: Tensor, norm: str) -> Tensor:
    zeros = torch.zeros_like(mass)
    if norm == "softmax":
        lowest = torch.full_like(mass, torch.finfo(mass.dtype).min)
        top = lowest.scatter_reduce(0, source, logits.detach(), "amax")
        weights = (logits - top.index_select(0, source)).exp()
        total = zeros.scatter_add(0, source, weights)
        mass = mass / total.masked_fill(total == 0, torch.inf)
    else:
        weights = logits.sigmoid()
    sent = mass.index_select(0, source) * weights
    if norm == "noisy_or":
        product = (zeros + 1).scatter_reduce(0, target, 1 - sent, "prod")
        return noisy_or(product, zeros.scatter_add(0, target, (-sent.detach()).log1p()))
    return zeros.scatter_add(0, target, sent)


def propagate_sparse(
    start: Tensor, edge_index: Tensor, logits: Tensor, *, norm: str | Sequence[str] = "softmax"
) -> Tensor:
    wide = torch.promote_types(start.dtype, torch.float32)
    mass = start.to(wide)
    ends = edge_index.long()
    path = [mass]
    for t, scores in enumerate(logits.to(wide).unbind()):
        path.append(_step(path[-1], ends[0], ends[1], scores, norm if isinstance(norm, str) else norm[t]))
    return torch.stack(path).to(start.dtype)
