from collections.abc import Container

import torch
from torch import Tensor

from ..._native import run_cpu
from ..registry import Gradients
from . import Inputs


def allocate(inputs: Inputs) -> list[Tensor]:
    edges, width = inputs.features.shape
    return [inputs.features.new_empty((edges + inputs.loops, width))]


def forward(inputs: Inputs, out: Tensor) -> None:
    run_cpu("loop_features_forward", **inputs._asdict(), out=out)


def backward(inputs: Inputs, saved: list[Tensor], grads: list[Tensor], needed: Container[str]) -> Gradients:
    found = torch.empty_like(inputs.features)
    run_cpu("loop_features_backward", **inputs._asdict(), grad_out=grads[0], grad_features=found)
    return {"features": found}
