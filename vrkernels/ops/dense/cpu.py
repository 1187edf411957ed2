from collections.abc import Container

import torch
from torch import Tensor

from ..._native import run_cpu
from ..registry import Gradients
from . import Inputs


def allocate(inputs: Inputs) -> list[Tensor]:
    return [inputs.x.new_empty(inputs.x.shape[0], inputs.weight.shape[0])]


def forward(inputs: Inputs, out: Tensor) -> None:
    run_cpu("dense_forward", **inputs._asdict(), out=out)


def backward(inputs: Inputs, saved: list[Tensor], grads: list[Tensor], needed: Container[str]) -> Gradients:
    found = {name: torch.empty_like(getattr(inputs, name)) for name in ("x", "weight") if name in needed}
    results = {f"grad_{name}": grad for name, grad in found.items()}
    run_cpu("dense_backward", **inputs._asdict(), **results, grad_out=grads[0], adds_to_x=False)
    return found | ({"bias": grads[0].sum(0)} if "bias" in needed else {})
