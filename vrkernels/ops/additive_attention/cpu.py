from collections.abc import Container

import torch
from torch import Tensor

from ..._native import run_cpu
from ..pairwise.cpu import score, score_backward
from ..registry import Gradients
from . import Inputs

READS_BFLOAT16 = ("query", "key", "value", "grads")


def allocate(a: Inputs) -> list[Tensor]:
    """The output, the weights and the scores."""
    (B, N, _), (_, S, d), new = a.query.shape, a.value.shape, a.weight.new_empty
    return [a.value.new_empty(B, N, d), new(B, N, S), new(B, N, S, dtype=torch.float32)]


def forward(a: Inputs, out: Tensor, weights: Tensor, scores: Tensor) -> None:
    score(a.pairs(), scores)
    sample = {"value": a.value, "gate": a.gate, "mask": a.mask}
    run_cpu("attend_forward", **sample, scores=scores, out=out, weights=weights)


def backward(a: Inputs, saved: list[Tensor], grads: list[Tensor | None], needed: Container[str]) -> Gradients:
    (scores,), (grad_out, grad_weights) = saved, grads
    if grad_out is None:
        grad_out = a.value.new_zeros(*scores.shape[:2], a.value.shape[2])
    grad_scores, grad_value = torch.empty_like(scores), torch.empty_like(a.value)
    grad_gate = None if a.gate is None else torch.empty_like(a.gate)
    run_cpu(
        "attend_backward",
        value=a.value,
        gate=a.gate,
        mask=a.mask,
        scores=scores,
        grad_out=grad_out,
        grad_weights=None if grad_weights is None else grad_weights.float(),
        grad_scores=grad_scores,
        grad_value=grad_value,
        grad_gate=grad_gate,
    )
    found = score_backward(a.pairs(), grad_scores)
    return {
        "query": found["source"],
        "key": found["target"],
        "weight": found["weight"],
        "value": grad_value,
        "gate": grad_gate,
    }
