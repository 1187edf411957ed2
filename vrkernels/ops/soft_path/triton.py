"""Scoring runs in parallel over samples, steps and pairs; only propagation goes graph by graph."""

from collections.abc import Container

from torch import Tensor

from ..pairwise.triton import score, score_backward
from ..propagate import triton as propagate
from ..registry import Gradients
from . import Inputs
from .cpu import allocate

__all__ = ["allocate", "backward", "forward"]


def forward(a: Inputs, out: Tensor, path: Tensor, scores: Tensor) -> None:
    score(a.pairs(), scores)
    propagate.forward(a.walk(scores), out, path)


def backward(a: Inputs, saved: list[Tensor], grads: list[Tensor], needed: Container[str]) -> Gradients:
    path, scores = saved
    found = propagate.backward(a.walk(scores), [path], grads, needed)
    found |= score_backward(a.pairs(), found["logits"], found["bias_parts"], a.bias, "edges" in needed)
    return found | {"bias": found["other"]}
