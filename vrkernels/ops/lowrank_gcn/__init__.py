"""LOGNet's residual graph convolution (Le et al., IJCAI 2020), on a low-rank adjacency."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...backends import choose_backend
from ...backends.bfloat16 import kernel_module
from ..arguments import Arguments, check_int, check_probability, check_tensor
from ..dropout import dropout_constants, dropout_probability
from ..philox import new_seed
from ..pinning import pinning
from ..registry import register
from . import reference

MAX_LAYERS = 4096


class Inputs(NamedTuple):
    x: Tensor
    factor: Tensor
    w1: Tensor  # [1 or layers, d, d]
    b1: Tensor
    w2: Tensor
    mask: Tensor | None
    seed: Tensor | None
    layers: int
    dropout_threshold: int
    dropout_scale: float
    for_backward: bool  # otherwise no layer's state is kept

    def multiply_adds(self) -> int:
        batch, nodes, d = self.x.shape
        rank = self.factor.shape[2]
        return self.layers * batch * d * (2 * nodes * rank + (rank + nodes) * d)

    def on_reference(self) -> tuple[Tensor]:
        weights = [stack[0] if len(stack) == 1 else stack for stack in (self.w1, self.b1, self.w2)]
        out = reference.lowrank_gcn(
            self.x,
            self.factor,
            *weights,
            layers=self.layers,
            dropout_p=dropout_probability(self.dropout_scale),
            mask=self.mask,
            seed=self.seed,
        )
        return (out,)


_fused = register(__name__, Inputs, saved=3)


def lowrank_gcn(
    x: Tensor,
    factor: Tensor,
    w1: Tensor,
    b1: Tensor,
    w2: Tensor,
    *,
    layers: int,
    dropout_p: float = 0.0,
    mask: Tensor | None = None,
    seed: Tensor | None = None,
) -> Tensor:
    """Apply residual GCN layers on the adjacency `A = factor factorᵀ`, without forming it.

    A layer is `x = ELU(x + dropout(ELU(A x w1ᵀ + b1)) w2ᵀ)`.

    Args:
        x: `[B, N, d]`.
        factor: `[B, N, r]`.
        w1, w2: `[d, d]` (tied) or `[layers, d, d]`, laid out as in `nn.Linear`.
        b1: `[d]` or `[layers, d]`.
        dropout_p: applied whenever it is not zero; pass zero in evaluation.
        mask: bool `[B, N]`, True for real nodes.
        seed: int64 `[1]`. With it, every backend drops the same elements. Without it, dropout
            follows `torch.manual_seed`.

    Returns:
        `[B, N, d]`, zero at masked nodes.
    """
    layers = check_int("layers", layers, 1, MAX_LAYERS)
    dropout_p = check_probability("dropout_p", dropout_p)
    check = Arguments("x", x)
    x = check.floats("x", x, "B", "N", "d")
    factor = check.floats("factor", factor, "B", "N", "r")
    check_tensor("w1", w1)
    check.sizes["layers"] = layers
    stack = ("layers",) if w1.dim() > 2 else ()
    w1 = check.floats("w1", w1, *stack, "d", "d")
    b1 = check.floats("b1", b1, *stack, "d")
    w2 = check.floats("w2", w2, *stack, "d", "d")
    mask = check.mask("mask", mask, "B", "N")
    if seed is not None:
        check.integers("seed", seed, 1)

    batch, nodes, width = x.shape
    rank = factor.shape[2]
    backend = choose_backend("lowrank_gcn", check.device, check.dtype, nodes=batch * nodes, d=width, r=rank)
    seed = None if seed is None else seed.long()
    if backend == "reference":
        b1 = pinning(b1, dropout_p)
        with check.without_autocast():
            return reference.lowrank_gcn(
                x, factor, w1, b1, w2, layers=layers, dropout_p=dropout_p, mask=mask, seed=seed
            )
    if dropout_p and seed is None:
        seed = new_seed(check.device)
    if not stack:
        w1 = w1[None]
        b1 = b1[None]
        w2 = w2[None]
    tensors = x, factor, w1, b1, w2
    for_backward = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    threshold, scale = dropout_constants(dropout_p)
    options = layers, threshold, scale, for_backward
    return _fused(*tensors, mask, seed, *options, kernel_module(backend, check.dtype, width))[0]
