from collections.abc import Container

import torch
from torch import Tensor

from ..._native import run_cpu
from ..registry import Gradients
from . import Inputs

READS_BFLOAT16 = ("weight", "gate_weight")


def allocate(inputs: Inputs) -> list[Tensor]:
    """The output, the activations' arguments, and nothing for Triton's other three."""
    B, _, K, _ = inputs.x.shape
    S, e, _ = inputs.weight.shape
    rows = B * inputs.subsets.shape[2] * K
    heads = 1 if inputs.gate_weight is None else 2
    new = inputs.x.new_empty
    return [new(B, S, K, e), new(heads, S, rows, e), new(0), new(0), new(0)]


def forward(inputs: Inputs, out: Tensor, linear: Tensor, *_: Tensor) -> None:
    run_cpu("relation_forward", **inputs._asdict(), linear=linear, out=out)


def backward(inputs: Inputs, saved: list[Tensor], grads: list[Tensor], needed: Container[str]) -> Gradients:
    linear = saved[0]
    found: Gradients = {"x": torch.empty_like(inputs.x), "cond": torch.empty_like(inputs.cond)}
    for name, partner in (("weight", "bias"), ("gate_weight", "gate_bias"))[: len(linear)]:
        found[partner] = torch.empty_like(inputs.bias)
        if name in needed:
            found[name] = torch.empty_like(inputs.weight)
    results = {f"grad_{name}": grad for name, grad in found.items()}
    run_cpu("relation_backward", **inputs._asdict(), **results, linear=linear, grad_out=grads[0])
    return found
