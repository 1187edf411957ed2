from collections.abc import Container

import torch
from torch import Tensor

from ..._native import run_cpu
from ..registry import Gradients
from . import Inputs


def allocate(inputs: Inputs) -> list[Tensor]:
    return [inputs.x.new_empty(inputs.x.shape[0], inputs.subsets.shape[1], inputs.x.shape[2])]


def forward(inputs: Inputs, out: Tensor) -> None:
    run_cpu("subset_pool_forward", **inputs._asdict(), out=out)


def backward(inputs: Inputs, saved: list[Tensor], grads: list[Tensor], needed: Container[str]) -> Gradients:
    grad_x = torch.empty_like(inputs.x)
    run_cpu("subset_pool_backward", **inputs._asdict(), grad_out=grads[0], grad_x=grad_x)
    return {"x": grad_x}
