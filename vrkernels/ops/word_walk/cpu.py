from collections.abc import Container

import torch
from torch import Tensor

from ..._native import run_cpu
from ..registry import Gradients
from . import SETS, Inputs


def allocate(a: Inputs) -> list[Tensor]:
    """The output, and for backward a float32 trail: the sets before each step, and where it moves."""
    B, S, N = a.filters.shape
    out = a.filters.new_empty(B, S + 1, len(SETS), N)
    return [out, a.filters.new_empty(B, S, len(SETS) + 1, N, dtype=torch.float32)]


def allocate_gradients(a: Inputs, needed: Container[str]) -> Gradients:
    found: Gradients = {
        name: torch.empty_like(getattr(a, name)) for name in ("operations", "relations", "filters")
    }
    return found | {"edges": torch.empty_like(a.edges) if "edges" in needed else None}


def forward(a: Inputs, out: Tensor, trail: Tensor) -> None:
    run_cpu("word_walk_forward", **a._asdict(), out=out, trail=trail)


def backward(a: Inputs, saved: list[Tensor], grads: list[Tensor], needed: Container[str]) -> Gradients:
    found = allocate_gradients(a, needed)
    outputs = {f"grad_{name}": grad for name, grad in found.items()}
    run_cpu("word_walk_backward", **a._asdict(), **outputs, trail=saved[0], grad_out=grads[0])
    return found
