from collections.abc import Container

import torch
from torch import Tensor

from ..._native import run_cpu
from ..registry import Gradients
from . import Inputs


def allocate_path(start: Tensor, steps: int) -> list[Tensor]:
    """The output, and a float32 copy of it for backward."""
    shape = start.shape[0], steps + 1, start.shape[1]
    return [start.new_empty(shape), start.new_empty(shape, dtype=torch.float32)]


def allocate(inputs: Inputs) -> list[Tensor]:
    return allocate_path(inputs.start, inputs.logits.shape[1])


def forward(inputs: Inputs, out: Tensor, path: Tensor) -> None:
    run_cpu("propagate_forward", **inputs._asdict(), path=path)
    out.copy_(path)


def backward(inputs: Inputs, saved: list[Tensor], grads: list[Tensor], needed: Container[str]) -> Gradients:
    found = {"start": torch.empty_like(inputs.start), "logits": torch.empty_like(inputs.logits)}
    grad_bias = None if inputs.bias is None else inputs.start.new_empty(inputs.logits.shape[:2])
    run_cpu(
        "propagate_backward",
        **inputs._asdict(),
        **{f"grad_{name}": grad for name, grad in found.items()},
        path=saved[0],
        grad_path=grads[0],
        grad_bias=grad_bias,
    )
    return {**found, "bias": None if grad_bias is None else grad_bias.sum(0)}
