from collections.abc import Container

import torch
from torch import Tensor

from ..._native import run_cpu
from ..registry import Gradients
from . import Inputs


def allocate(a: Inputs, ordering: int = 0) -> list[Tensor]:
    """The output, its float32 copy, each step's normalisers, and room to sort the edges."""
    steps, nodes, new = a.logits.shape[0], a.start.shape[0], a.start.new_empty
    wide = [new(shape, dtype=torch.float32) for shape in ((steps + 1, nodes), (steps, nodes, 2))]
    return [new(steps + 1, nodes), *wide, new(2, ordering, dtype=torch.int32)]


def forward(a: Inputs, out: Tensor, path: Tensor, statistics: Tensor, _: Tensor) -> None:
    weights = path.new_empty(a.logits.shape[1])
    run_cpu("sparse_forward", **a._asdict(), path=path, statistics=statistics, weights=weights)
    out.copy_(path)


def backward(a: Inputs, saved: list[Tensor], grads: list[Tensor], needed: Container[str]) -> Gradients:
    found = {"start": torch.empty_like(a.start), "logits": torch.empty_like(a.logits)}
    buffers = {f"grad_{name}": grad for name, grad in found.items()}
    run_cpu(
        "sparse_backward", **a._asdict(), **buffers, path=saved[0], statistics=saved[1], grad_path=grads[0]
    )
    return found
