"""Scoring runs in parallel over samples, steps and pairs; only propagation goes step by step."""

from collections.abc import Container

import torch
from torch import Tensor

from ..pairwise.triton import count_planes, score, score_backward
from ..propagate import triton as propagate
from ..registry import Gradients
from . import Inputs
from .cpu import allocate

__all__ = ["allocate", "backward", "forward"]


def forward(inputs: Inputs, out: Tensor, path: Tensor, scores: Tensor) -> None:
    pairs = inputs.pairs()
    plane_count = count_planes(pairs)
    if plane_count == 1:
        score(pairs, scores, plane_count)
    else:
        planes = scores.new_empty(plane_count, *scores.shape)
        score(pairs, planes, plane_count)
        torch.sum(planes, 0, out=scores)
    propagate.forward(inputs.walk(scores), out, path)


def backward(inputs: Inputs, saved: list[Tensor], grads: list[Tensor], needed: Container[str]) -> Gradients:
    path, scores = saved
    found = propagate.backward(inputs.walk(scores), [path], grads, needed)
    found |= score_backward(
        inputs.pairs(), found["logits"], found["bias_parts"], inputs.bias, "edges" in needed
    )
    return found | {"bias": found["other"]}
