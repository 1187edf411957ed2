from collections.abc import Container

import torch
from torch import Tensor

from ..._native import run_cpu
from ..registry import Gradients
from . import Inputs


def allocate(a: Inputs) -> list[Tensor]:
    return [a.x.new_empty(a.x.shape[0], a.weight.shape[0])]


def forward(a: Inputs, out: Tensor) -> None:
    run_cpu("dense_forward", **a._asdict(), out=out)


def backward(a: Inputs, saved: list[Tensor], grads: list[Tensor], needed: Container[str]) -> Gradients:
    found = {name: torch.empty_like(getattr(a, name)) for name in ("x", "weight") if name in needed}
    results = {f"grad_{name}": grad for name, grad in found.items()}
    run_cpu("dense_backward", **a._asdict(), **results, grad_out=grads[0])
    return found | ({"bias": grads[0].sum(0)} if "bias" in needed else {})
