from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from ..masking import keep_rows
from ..philox import philox


def dropout_constants(p: float) -> tuple[int, float]:
    """The 16-bit value that an element must draw to be kept, and what it is then scaled by."""
    return round(p * 65536), 1 / (1 - p) if p < 1 else 0.0


def seeded_dropout(hidden: Tensor, p: float, seed: Tensor, layer: int) -> Tensor:
    """The fused kernels' dropout: one Philox counter serves eight adjacent columns."""
    (B, N, d), device = hidden.shape, hidden.device
    block = torch.arange((d + 7) // 8, device=device)
    node = torch.arange(B * N, device=device).view(B, N, 1)
    words = philox(seed, block, torch.full_like(block, layer), node)
    bits = torch.stack([half for word in words for half in (word & 0xFFFF, word >> 16)], -1)
    threshold, scale = dropout_constants(p)
    return hidden * (bits.flatten(-2)[..., :d] >= threshold) * scale


def project(hidden: Tensor, weight: Tensor, dropout_p: float) -> Tensor:
    return F.linear(F.dropout(hidden, dropout_p), weight)


def lowrank_gcn(
    x: Tensor,
    factor: Tensor,
    w1: Tensor,
    b1: Tensor,
    w2: Tensor,
    *,
    layers: int,
    dropout_p: float = 0.0,
    mask: Tensor | None = None,
    seed: Tensor | None = None,
    project: Callable[[Tensor, Tensor, float], Tensor] = project,
) -> Tensor:
    x, factor = keep_rows(x, mask), keep_rows(factor, mask)
    for h in range(layers):
        w1_h, b1_h, w2_h = (w1, b1, w2) if w1.dim() == 2 else (w1[h], b1[h], w2[h])
        hidden = F.elu(factor @ F.linear(factor.mT @ x, w1_h) + b1_h)
        if seed is not None and dropout_p:
            x = F.elu(x + project(seeded_dropout(hidden, dropout_p, seed, h), w2_h, 0.0))
        else:
            x = F.elu(x + project(hidden, w2_h, dropout_p))
    return keep_rows(x, mask)
