"""Masking in plain PyTorch, for the references and the modules."""

import torch
from torch import Tensor


def keep(x: Tensor, mask: Tensor | None) -> Tensor:
    """Zero the padding, whatever it holds."""
    return x if mask is None else x.masked_fill(~mask, 0)


def keep_rows(x: Tensor, mask: Tensor | None) -> Tensor:
    """`keep`, for a mask that lacks the last axis."""
    return x if mask is None else keep(x, mask[..., None])


def masked_softmax(scores: Tensor, mask: Tensor | None, dim: int = -1) -> Tensor:
    """A score of `-inf` counts as masked, and a row with nothing to attend to is all zeros."""
    absent = scores == -torch.inf
    if mask is not None:
        absent = absent | ~mask
    # An empty row is filled with zeros, as a softmax of `-inf` alone would put NaN in the gradients.
    empty = absent.all(dim, keepdim=True)
    filler = torch.zeros_like(empty, dtype=scores.dtype).masked_fill(~empty, -torch.inf)
    return torch.where(absent, filler, scores).softmax(dim).masked_fill(absent, 0)
