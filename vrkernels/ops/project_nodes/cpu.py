from collections.abc import Container

import torch
from torch import Tensor

from ..._native import run_cpu
from ..registry import Gradients
from . import Inputs


def _layers(inputs: Inputs) -> list[tuple[str, Tensor, Tensor | None]]:
    """Each with the prefix of its inputs' names."""
    first = ("", inputs.weight, inputs.bias)
    if inputs.second_weight is None:
        return [first]
    return [first, ("second_", inputs.second_weight, inputs.second_bias)]


def allocate(inputs: Inputs) -> list[Tensor]:
    x, second = inputs.x, inputs.second_weight
    rows = x.shape[0]
    second_shape = (0,) if second is None else (rows, second.shape[0])
    return [x.new_empty((rows, inputs.weight.shape[0])), x.new_empty(second_shape)]


def forward(inputs: Inputs, *outs: Tensor) -> None:
    kernel = "bag_linear_forward" if inputs.is_bags else "dense_forward"
    for (_, weight, bias), out in zip(_layers(inputs), outs, strict=False):
        run_cpu(kernel, x=inputs.x, weight=weight, bias=bias, out=out)


def backward(
    inputs: Inputs, saved: list[Tensor], grads: list[Tensor | None], needed: Container[str]
) -> Gradients:
    kernel = "bag_linear_backward" if inputs.is_bags else "dense_backward"
    found: Gradients = {"x": torch.empty_like(inputs.x) if "x" in needed else None}
    for (prefix, weight, _), grad in zip(_layers(inputs), grads, strict=False):
        if grad is None:
            grad = weight.new_zeros(len(inputs.x), len(weight))
        if f"{prefix}bias" in needed:
            found[f"{prefix}bias"] = grad.sum(0)
        grad_weight = torch.empty_like(weight) if f"{prefix}weight" in needed else None
        found[f"{prefix}weight"] = grad_weight
        run_cpu(
            kernel, x=inputs.x, weight=weight, grad_out=grad,
            grad_weight=grad_weight, grad_x=found["x"], adds_to_x=bool(prefix),
        )  # fmt: skip
    return found
