from collections.abc import Container

import torch
from torch import Tensor

from ..pairwise.cpu import score, score_backward
from ..propagate import cpu as propagate
from ..registry import Gradients
from . import Inputs

READS_BFLOAT16 = ("source", "target")


def allocate(a: Inputs) -> list[Tensor]:
    """The output, its float32 copy, and the edges' scores."""
    B, steps, N, _ = a.source.shape
    scores = a.start.new_empty(B, steps, N, N, dtype=torch.float32)
    return [*propagate.allocate_path(a.start, steps), scores]


def forward(a: Inputs, out: Tensor, path: Tensor, scores: Tensor) -> None:
    score(a.pairs(), scores)
    propagate.forward(a.walk(scores), out, path)


def backward(a: Inputs, saved: list[Tensor], grads: list[Tensor], needed: Container[str]) -> Gradients:
    path, scores = saved
    found = propagate.backward(a.walk(scores), [path], grads, needed)
    return found | score_backward(a.pairs(), found["logits"], with_edges="edges" in needed)
