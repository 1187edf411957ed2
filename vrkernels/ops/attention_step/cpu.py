from collections.abc import Container

import torch
from torch import Tensor

from ..._native import run_cpu
from ..registry import Gradients
from . import Inputs


def _outputs(inputs: Inputs) -> tuple[Tensor, Tensor]:
    B = inputs.query.shape[0]
    H = inputs.weight.shape[0]
    _, S, width = inputs.value.shape
    new = inputs.query.new_empty
    return new((B, 1, width)), new((B, H, 1, S) if H > 1 else (B, 1, S))


def _run(kernel: str, inputs: Inputs, **buffers: Tensor | None) -> None:
    query, query_weight, key, weight, value, mask, relu, negative_slope = inputs  # `_asdict` is slower
    run_cpu(
        kernel, query=query, query_weight=query_weight, key=key, weight=weight, value=value, mask=mask,
        relu=relu, negative_slope=negative_slope, **buffers,
    )  # fmt: skip


def allocate(inputs: Inputs) -> list[Tensor]:
    """The output and the weights; then, for backward, the weights again and any query projected here."""
    out, weights = _outputs(inputs)
    projected = 0 if inputs.query_weight is None else inputs.query.shape[0] * inputs.weight.numel()
    return [out, weights, out.new_empty(weights.numel() + projected)]


def forward(inputs: Inputs, out: Tensor, weights: Tensor, kept: Tensor) -> None:
    _run("attention_step_forward", inputs, out=out, weights=weights, kept=kept)


def infer(inputs: Inputs) -> tuple[Tensor, Tensor]:
    """Forward, keeping nothing for backward."""
    out, weights = _outputs(inputs)
    _run("attention_step_forward", inputs, out=out, weights=weights)
    return out, weights


def backward(
    inputs: Inputs, saved: list[Tensor], grads: list[Tensor | None], needed: Container[str]
) -> Gradients:
    query, query_weight, key, weight, value = inputs[:5]
    memories = key.shape[0]
    to_query = torch.empty_like(query) if query_weight is None or "query" in needed else None
    to_query_weight = None if query_weight is None else torch.empty_like(query_weight)
    to_key, to_value = torch.empty_like(key), torch.empty_like(value)
    parts = torch.empty_like(weight) if memories == 1 else weight.new_empty((memories, *weight.shape))
    _run(
        "attention_step_backward", inputs, kept=saved[0], grad_out=grads[0], grad_shares=grads[1],
        grad_query=to_query, grad_query_weight=to_query_weight, grad_key=to_key, grad_value=to_value,
        weight_parts=parts,
    )  # fmt: skip
    return {
        "query": to_query,
        "query_weight": to_query_weight,
        "key": to_key,
        "weight": parts if memories == 1 else parts.sum(0),
        "value": to_value,
    }
