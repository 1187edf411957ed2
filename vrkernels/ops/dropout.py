"""The fused kernels' dropout in plain PyTorch. Every backend drops the same elements for a seed."""

import math

import torch
from torch import Tensor

from .philox import philox


def dropout_constants(p: float) -> tuple[int, float]:
    """The 16-bit value that an element must draw to be kept, and what it is then scaled by."""
    return round(p * 65536), 1 / (1 - p) if p < 1 else 0.0


def dropout_probability(scale: float) -> float:
    """The `p` for which `dropout_constants` gave this scale."""
    return 1 - 1 / scale if scale else 1.0


def seeded_dropout(x: Tensor, p: float, seed: Tensor, layer: int) -> Tensor:
    """Rows are numbered over all leading axes, and one Philox counter serves eight adjacent columns."""
    columns = x.shape[-1]
    block = torch.arange((columns + 7) // 8, device=x.device)
    row = torch.arange(math.prod(x.shape[:-1]), device=x.device).view(*x.shape[:-1], 1)
    words = philox(seed, block, torch.full_like(block, layer), row)
    bits = torch.stack([half for word in words for half in (word & 0xFFFF, word >> 16)], -1)
    threshold, scale = dropout_constants(p)
    return x * (bits.flatten(-2)[..., :columns] >= threshold) * scale
