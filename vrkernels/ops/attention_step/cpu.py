from collections.abc import Container

import torch
from torch import Tensor

from ..._native import run_cpu
from ..registry import Gradients
from . import Inputs


def allocate(inputs: Inputs) -> list[Tensor]:
    """The output and the weights; backward's own copy of those, and the query if it is projected here."""
    new = inputs.query.new_empty
    B = inputs.query.shape[0]
    H, h = inputs.weight.shape
    _, S, width = inputs.value.shape
    weights = new((B, H, 1, S) if H > 1 else (B, 1, S))
    projected = new((0 if inputs.query_weight is None else B, H, h))
    return [new((B, 1, width)), weights, torch.empty_like(weights), projected]


def forward(inputs: Inputs, out: Tensor, weights: Tensor, shares: Tensor, projected: Tensor) -> None:
    results = {"out": out, "weights": weights, "shares": shares, "projected": projected}
    run_cpu("attention_step_forward", **inputs._asdict(), **results)


def backward(
    inputs: Inputs, saved: list[Tensor], grads: list[Tensor | None], needed: Container[str]
) -> Gradients:
    found: Gradients = {"key": torch.empty_like(inputs.key), "value": torch.empty_like(inputs.value)}
    if inputs.query_weight is not None:
        found["query_weight"] = torch.empty_like(inputs.query_weight)
    if inputs.query_weight is None or "query" in needed:
        found["query"] = torch.empty_like(inputs.query)
    memories = inputs.key.shape[0]
    parts = inputs.weight.new_empty((memories, *inputs.weight.shape))
    buffers = {f"grad_{name}": grad for name, grad in found.items()}
    run_cpu(
        "attention_step_backward", **inputs._asdict(), **buffers,
        shares=saved[0], projected=saved[1], grad_out=grads[0], grad_shares=grads[1], weight_parts=parts,
    )  # fmt: skip
    found["weight"] = parts[0] if memories == 1 else parts.sum(0)
    return found
