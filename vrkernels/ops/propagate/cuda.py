"""A warp takes one graph through all its steps, in one launch."""

from collections.abc import Container

import torch
from torch import Tensor

from ... import _native
from ..registry import Gradients
from . import Inputs
from .cpu import allocate

__all__ = ["allocate", "backward", "forward"]


def _run(kernel: str, inputs: Inputs, path: Tensor, **buffers: Tensor) -> None:
    scratch = path.new_empty(len(inputs.start), 4, inputs.start.shape[1])
    _native.run_cuda(kernel, path.device, **inputs._asdict(), path=path, scratch=scratch, **buffers)


def forward(inputs: Inputs, out: Tensor, path: Tensor) -> None:
    _run("warp_propagate_forward", inputs, path, out=out)


def backward(inputs: Inputs, saved: list[Tensor], grads: list[Tensor], needed: Container[str]) -> Gradients:
    found = {"start": torch.empty_like(inputs.start), "logits": torch.empty_like(inputs.logits)}
    buffers = {f"grad_{name}": grad for name, grad in found.items()}
    _run("warp_propagate_backward", inputs, saved[0], grad_path=grads[0], **buffers)
    return found
