from collections.abc import Container

import torch
from torch import Tensor

from ..._native import run_cpu
from ..registry import Gradients
from . import Inputs


def allocate(inputs: Inputs, ordering: int = 0) -> list[Tensor]:
    """The output, its float32 copy, each step's statistics, and Triton's room to sort the edges."""
    steps = inputs.logits.shape[0]
    nodes = inputs.start.shape[0]
    statistics = 2 if ordering else 3  # floats for each node: Triton's kernels, and the CPU's
    new = inputs.start.new_empty
    return [
        new(steps + 1, nodes),
        new(steps + 1, nodes, dtype=torch.float32),
        new(steps, nodes, statistics, dtype=torch.float32),
        new(2, ordering, dtype=torch.int32),
    ]


def forward(inputs: Inputs, out: Tensor, path: Tensor, statistics: Tensor, _: Tensor) -> None:
    weights = path.new_empty(inputs.logits.shape[1])
    run_cpu("sparse_forward", **inputs._asdict(), path=path, statistics=statistics, weights=weights)
    out.copy_(path)


def backward(inputs: Inputs, saved: list[Tensor], grads: list[Tensor], needed: Container[str]) -> Gradients:
    found = {"start": torch.empty_like(inputs.start), "logits": torch.empty_like(inputs.logits)}
    buffers = {f"grad_{name}": grad for name, grad in found.items()}
    run_cpu(
        "sparse_backward",
        **inputs._asdict(),
        **buffers,
        path=saved[0],
        statistics=saved[1],
        grad_path=grads[0],
    )
    return found
