"""Lets a compiled reference tell the activation checkpoints around it which backend was requested.

The reference draws dropout differently from the kernels, so a checkpoint must repeat it on the reference.
Compiled, it is plain PyTorch, and would run no code of ours in which to say so.
"""

import torch
from torch import Tensor

from .._torch_state import is_exporting, is_transformed
from ..backends.request import pin_to_checkpoints, requested_backend
from .registry import LIBRARY


def _pin(tensor: Tensor) -> Tensor:
    pin_to_checkpoints(requested_backend())
    return tensor.clone()


LIBRARY.define("pin_backend(Tensor tensor) -> Tensor")
LIBRARY.impl("pin_backend", _pin, "CompositeExplicitAutograd")
torch.library.register_fake("vrkernels::pin_backend", torch.empty_like, lib=LIBRARY)
torch.library.register_autograd("vrkernels::pin_backend", lambda ctx, grad: grad, lib=LIBRARY)


def pinning(parameter: Tensor, dropout_p: float) -> Tensor:
    """The same values. The compiler drops a call whose result is unused, so a small input goes through."""
    if dropout_p and torch.compiler.is_compiling() and not (is_exporting() or is_transformed()):
        return torch.ops.vrkernels.pin_backend.default(parameter)
    return parameter
