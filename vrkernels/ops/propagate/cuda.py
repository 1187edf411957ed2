"""A warp takes one graph through all its steps, in one launch."""

from collections.abc import Container

import torch
from torch import Tensor

from ... import _native
from ..registry import Gradients
from . import Inputs
from .cpu import allocate

__all__ = ["allocate", "backward", "forward"]


def _run(kernel: str, a: Inputs, path: Tensor, **buffers: Tensor) -> None:
    scratch = path.new_empty(len(a.start), 4, a.start.shape[1])
    _native.run_cuda(kernel, path.device, **a._asdict(), path=path, scratch=scratch, **buffers)


def forward(a: Inputs, out: Tensor, path: Tensor) -> None:
    _run("warp_propagate_forward", a, path, out=out)


def backward(a: Inputs, saved: list[Tensor], grads: list[Tensor], needed: Container[str]) -> Gradients:
    found = {"start": torch.empty_like(a.start), "logits": torch.empty_like(a.logits)}
    buffers = {f"grad_{name}": grad for name, grad in found.items()}
    _run("warp_propagate_backward", a, saved[0], grad_path=grads[0], **buffers)
    return found
