"""Masking in plain PyTorch, for the references and the modules."""

import torch
from torch import Tensor


def keep(x: Tensor, mask: Tensor | None) -> Tensor:
    """Zero the padding, whatever it holds."""
    return x if mask is None else x.masked_fill(~mask, 0)


def keep_rows(x: Tensor, mask: Tensor | None) -> Tensor:
    return x if mask is None else keep(x, mask[..., None])


def masked_softmax(scores: Tensor, mask: Tensor | None, dim: int = -1) -> Tensor:
    """A row with nothing to attend to is all zeros."""
    if mask is None:
        return scores.softmax(dim)
    return keep(scores.masked_fill(~mask, torch.finfo(scores.dtype).min).softmax(dim), mask)
