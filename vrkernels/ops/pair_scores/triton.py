from collections.abc import Container

import torch
from torch import Tensor

from ..pairwise.triton import count_planes, score, score_backward
from ..registry import Gradients
from . import Inputs
from .cpu import allocate

__all__ = ["allocate", "backward", "forward"]


def forward(inputs: Inputs, out: Tensor) -> None:
    pairs = inputs.pairs()
    count = count_planes(pairs)
    if count == 1 and out.dtype == torch.float32:
        score(pairs, out, count)
    else:
        planes = out.new_empty(count, *out.shape, dtype=torch.float32)
        score(pairs, planes, count)
        out.copy_(planes.sum(0))


def backward(inputs: Inputs, saved: list[Tensor], grads: list[Tensor], needed: Container[str]) -> Gradients:
    found = score_backward(inputs.pairs(), grads[0].float(), None, None, with_edges="edges" in needed)
    return found | {"a": found["source"], "b": found["target"]}
