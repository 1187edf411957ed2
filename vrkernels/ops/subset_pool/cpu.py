from collections.abc import Container

import torch
from torch import Tensor

from ..._native import run_cpu
from ..registry import Gradients
from . import Inputs


def allocate(a: Inputs) -> list[Tensor]:
    return [a.x.new_empty(a.x.shape[0], a.subsets.shape[1], a.x.shape[2])]


def forward(a: Inputs, out: Tensor) -> None:
    run_cpu("subset_pool_forward", **a._asdict(), out=out)


def backward(a: Inputs, saved: list[Tensor], grads: list[Tensor], needed: Container[str]) -> Gradients:
    grad_x = torch.empty_like(a.x)
    run_cpu("subset_pool_backward", **a._asdict(), grad_out=grads[0], grad_x=grad_x)
    return {"x": grad_x}
