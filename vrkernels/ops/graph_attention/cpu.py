from collections.abc import Container
from typing import Any

import torch
from torch import Tensor

from ..._native import run_cpu
from ..registry import Gradients
from . import Inputs

allocate = Inputs.empty_results


def _shared(
    inputs: Inputs, shares: Tensor, carried: Tensor, target_offsets: Tensor, by_target: Tensor
) -> dict[str, Any]:
    """The arguments of both passes."""
    saved = {"shares": shares, "carried": carried}
    return inputs._asdict() | saved | {"target_offsets": target_offsets, "by_target": by_target}


def forward(inputs: Inputs, out: Tensor, weights: Tensor, *saved: Tensor) -> None:
    target_offsets, by_target = saved[2:]
    run_cpu(
        "group_by_target", edge_index=inputs.edge_index, target_offsets=target_offsets, by_target=by_target
    )
    wanted = weights if inputs.return_weights else None
    run_cpu("graph_attention_forward", **_shared(inputs, *saved), out=out, weights=wanted)


def backward(
    inputs: Inputs, saved: list[Tensor], grads: list[Tensor | None], needed: Container[str]
) -> Gradients:
    grad_out, grad_weights = grads
    if grad_out is None:
        grad_out = torch.zeros_like(inputs.target)
    arguments = _shared(inputs, *saved)
    found: Gradients = {"target": torch.empty_like(inputs.target)}
    if "source" in needed:
        found["source"] = torch.empty_like(inputs.source)
        by_target = saved[3]
        ordering = {
            "source_offsets": by_target.new_empty(len(inputs.source) + 2),
            "by_source": torch.empty_like(by_target),
        }
        run_cpu("group_by_source", by_target=by_target, targets=len(inputs.target), **ordering)
        arguments |= ordering
    if inputs.edges is not None and "edges" in needed:
        found["edges"] = torch.zeros_like(inputs.edges)
    features = 0 if inputs.edges is None else inputs.edges.shape[1]
    parameters = inputs.weight.new_empty(1 + features, *inputs.weight.shape)
    run_cpu(
        "graph_attention_backward", **arguments, **{f"grad_{name}": grad for name, grad in found.items()},
        grad_out=grad_out, grad_weights=grad_weights if inputs.return_weights else None,
        grad_parameters=parameters,
    )  # fmt: skip
    # Copies, as the results of a registered operator must not share memory.
    found["weight"] = parameters[0].clone()
    if "edge_weight" in needed:
        found["edge_weight"] = parameters[1:].permute(1, 2, 0).clone(memory_format=torch.contiguous_format)
    if "bias" in needed:
        found["bias"] = grad_out.sum(0)
    return found
