from collections.abc import Container

import torch
from torch import Tensor

from ..._native import run_cpu
from ..registry import Gradients
from . import Inputs


def allocate(inputs: Inputs) -> list[Tensor]:
    """The output, each layer's output, `Uᵀx` before and after `w1`, and nothing for Triton's third."""
    B, N, d = inputs.x.shape
    r = inputs.factor.shape[2]
    states, summaries = (inputs.layers, inputs.layers) if inputs.for_backward else (min(inputs.layers, 2), 1)
    new = inputs.x.new_empty
    return [new(B, N, d), new(states, B, N, d), new(summaries, 2, B, r, d), new(0)]


def forward(inputs: Inputs, out: Tensor, states: Tensor, summaries: Tensor, _: Tensor) -> None:
    buffers = {"states": states, "summaries": summaries, "hidden": torch.empty_like(inputs.x)}
    run_cpu("gcn_forward", **inputs._asdict(), **buffers, out=out)


def backward(inputs: Inputs, saved: list[Tensor], grads: list[Tensor], needed: Container[str]) -> Gradients:
    states, summaries, _ = saved
    found = {name: torch.empty_like(getattr(inputs, name)) for name in ("x", "factor", "w1", "w2")}
    grad_b1 = inputs.x.new_empty(len(inputs.x), *inputs.b1.shape)
    run_cpu(
        "gcn_backward",
        **inputs._asdict(),
        **{f"grad_{name}": grad for name, grad in found.items()},
        states=states,
        summaries=summaries,
        hidden=torch.empty_like(inputs.x),
        grad_out=grads[0],
        grad_b1=grad_b1,
        grad_sum=torch.empty_like(inputs.x),
        grad_summaries=summaries.new_empty(summaries.shape[1:]),
    )
    return {**found, "b1": grad_b1.sum(0)}
