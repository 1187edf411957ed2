from collections.abc import Container

import torch
from torch import Tensor

from ..pairwise.cpu import score, score_backward
from ..propagate import cpu as propagate
from ..registry import Gradients
from . import Inputs

READS_BFLOAT16 = ("source", "target")


def allocate(inputs: Inputs) -> list[Tensor]:
    """The output, its float32 copy, and the edges' scores."""
    B, steps, N, _ = inputs.source.shape
    scores = inputs.start.new_empty(B, steps, N, N, dtype=torch.float32)
    return [*propagate.allocate_path(inputs.start, steps), scores]


def forward(inputs: Inputs, out: Tensor, path: Tensor, scores: Tensor) -> None:
    score(inputs.pairs(), scores)
    propagate.forward(inputs.walk(scores), out, path)


def backward(inputs: Inputs, saved: list[Tensor], grads: list[Tensor], needed: Container[str]) -> Gradients:
    path, scores = saved
    found = propagate.backward(inputs.walk(scores), [path], grads, needed)
    return found | score_backward(inputs.pairs(), found["logits"], with_edges="edges" in needed)
