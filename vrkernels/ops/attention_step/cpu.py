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
    """The output and the weights; backward's own copy of those, and the query if it is projected here."""
    out, weights = _outputs(inputs)
    queries = 0 if inputs.query_weight is None else out.shape[0]
    return [out, weights, torch.empty_like(weights), out.new_empty((queries, *inputs.weight.shape))]


def forward(inputs: Inputs, out: Tensor, weights: Tensor, shares: Tensor, projected: Tensor) -> None:
    _run("attention_step_forward", inputs, out=out, weights=weights, shares=shares, projected=projected)


def infer(inputs: Inputs) -> tuple[Tensor, Tensor]:
    """Forward, keeping nothing for backward."""
    out, weights = _outputs(inputs)
    _run("attention_step_forward", inputs, out=out, weights=weights)
    return out, weights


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
    _run(
        "attention_step_backward", inputs, **buffers,
        shares=saved[0], projected=saved[1], grad_out=grads[0], grad_shares=grads[1], weight_parts=parts,
    )  # fmt: skip
    found["weight"] = parts[0] if memories == 1 else parts.sum(0)
    return found
