from collections.abc import Container

import torch
from torch import Tensor

from ..._native import run_cpu
from ..pairwise.cpu import score, score_backward
from ..registry import Gradients
from . import Inputs

READS_BFLOAT16 = ("query", "key", "value", "grads")


def allocate(inputs: Inputs) -> list[Tensor]:
    """The output, the weights and the scores."""
    queries = inputs.query.shape[:-1]
    pairs = (*queries, inputs.key.shape[-2])
    return [
        inputs.value.new_empty(*queries, inputs.value.shape[-1]),
        inputs.weight.new_empty(pairs if inputs.return_weights else 0),
        inputs.weight.new_empty(pairs, dtype=torch.float32),
    ]


def _attend(kernel: str, inputs: Inputs, **buffers: Tensor | None) -> None:
    run_cpu(
        kernel,
        heads=inputs.weight.shape[:-1].numel(),
        value=inputs.value,
        gate=inputs.gate,
        mask=inputs.mask,
        pair_mask=inputs.pair_mask,
        seed=inputs.seed,
        dropout_threshold=inputs.dropout_threshold,
        dropout_scale=inputs.dropout_scale,
        **buffers,
    )


def forward(inputs: Inputs, out: Tensor, weights: Tensor, scores: Tensor) -> None:
    score(inputs.pairs(), scores, packed=True)
    _attend(
        "attend_forward", inputs, scores=scores, out=out, weights=weights if inputs.return_weights else None
    )


def backward(
    inputs: Inputs, saved: list[Tensor], grads: list[Tensor | None], needed: Container[str]
) -> Gradients:
    (scores,) = saved
    grad_out, grad_weights = grads
    if grad_out is None:
        grad_out = inputs.value.new_zeros(*scores.shape[:-1], inputs.value.shape[-1])
    grad_scores = torch.empty_like(scores)
    grad_value = torch.empty_like(inputs.value)
    # One for each head.
    grad_gate = None if inputs.gate is None else inputs.gate.new_empty(inputs.key.shape[:-1])
    _attend(
        "attend_backward",
        inputs,
        scores=scores,
        grad_out=grad_out,
        grad_weights=grad_weights.float() if inputs.return_weights and grad_weights is not None else None,
        grad_scores=grad_scores,
        grad_value=grad_value,
        grad_gate=grad_gate,
    )
    if grad_gate is not None and grad_gate.dim() == 3:
        grad_gate = grad_gate.sum(1)
    found = score_backward(inputs.pairs(), grad_scores, with_edges="edges" in needed, packed=True)
    return {
        "query": found["source"],
        "key": found["target"],
        "weight": found["weight"],
        "value": grad_value,
        "gate": grad_gate,
        "edges": found.get("edges"),
        "edge_weight": found.get("edge_weight"),
    }
