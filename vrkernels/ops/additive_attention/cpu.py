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
    queries = a.query.shape[:-1]
    pairs = (*queries, a.key.shape[-2])
    return [
        a.value.new_empty(*queries, a.value.shape[-1]),
        a.weight.new_empty(pairs if a.return_weights else 0),
        a.weight.new_empty(pairs, dtype=torch.float32),
    ]


def _attend(kernel: str, a: Inputs, **buffers: Tensor | None) -> None:
    run_cpu(
        kernel,
        heads=a.weight.shape[:-1].numel(),
        value=a.value,
        gate=a.gate,
        mask=a.mask,
        pair_mask=a.pair_mask,
        seed=a.seed,
        dropout_threshold=a.dropout_threshold,
        dropout_scale=a.dropout_scale,
        **buffers,
    )


def forward(a: Inputs, out: Tensor, weights: Tensor, scores: Tensor) -> None:
    score(a.pairs(), scores, packed=True)
    _attend("attend_forward", a, scores=scores, out=out, weights=weights if a.return_weights else None)


def backward(a: Inputs, saved: list[Tensor], grads: list[Tensor | None], needed: Container[str]) -> Gradients:
    (scores,) = saved
    grad_out, grad_weights = grads
    if grad_out is None:
        grad_out = a.value.new_zeros(*scores.shape[:-1], a.value.shape[-1])
    grad_scores = torch.empty_like(scores)
    grad_value = torch.empty_like(a.value)
    grad_gate = None if a.gate is None else a.gate.new_empty(a.key.shape[:-1])  # one for each head
    _attend(
        "attend_backward",
        a,
        scores=scores,
        grad_out=grad_out,
        grad_weights=grad_weights.float() if a.return_weights and grad_weights is not None else None,
        grad_scores=grad_scores,
        grad_value=grad_value,
        grad_gate=grad_gate,
    )
    if grad_gate is not None and grad_gate.dim() == 3:
        grad_gate = grad_gate.sum(1)
    found = score_backward(a.pairs(), grad_scores, packed=True)
    return {
        "query": found["source"],
        "key": found["target"],
        "weight": found["weight"],
        "value": grad_value,
        "gate": grad_gate,
    }
