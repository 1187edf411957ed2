"""`additive_attention` for one query a sample, as in decoding. It is not public, and has only a CPU kernel.

A step is so short that copies and checks would outweigh it. So the heads stay side by side as the module's
layers give them, and the module has checked the arguments.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._torch_state import needs_dispatcher
from ...backends import choose_backend, runs_eagerly_on_cpu
from ..additive_attention import reference
from ..dense import size_or
from ..pairwise import activation_name
from ..registry import backend_module, register


class Inputs(NamedTuple):
    query: Tensor  # [B, 1, H h], or [B, 1, dim] with `query_weight`
    query_weight: Tensor | None  # [H h, dim]
    key: Tensor  # [1 or B, S, H h]
    weight: Tensor  # [H, h]
    value: Tensor  # [as the keys, S, H d]
    mask: Tensor | None  # [1 or B, S] or [1 or B, 1, S]
    relu: bool  # otherwise tanh
    negative_slope: float  # zero for a plain ReLU

    def multiply_adds(self) -> int:
        projection = 0 if self.query_weight is None else self.query_weight.numel()
        return self.query.shape[0] * (projection + self.value.shape[1] * self.value.shape[2])

    def on_reference(self) -> tuple[Tensor, Tensor]:
        B, H = len(self.query), len(self.weight)
        projected = self.query if self.query_weight is None else self.query @ self.query_weight.T
        query, key, value = (
            x.expand(B, -1, -1).unflatten(2, (H, x.shape[2] // H)).transpose(1, 2)
            for x in (projected, self.key, self.value)
        )
        out, weights = reference.additive_attention(
            query, key, self.weight, value, mask=self.mask, return_weights=True,
            activation=activation_name(self.relu, self.negative_slope), negative_slope=self.negative_slope,
        )  # fmt: skip
        return out.transpose(1, 2).flatten(2), weights if H > 1 else weights[:, 0]


_fused = register(__name__, Inputs, outputs=2, saved=1)
_CPU = torch.device("cpu")
MOST_PROJECTED = 4  # queries; more of them repay a matrix product


def attention_step(inputs: Inputs) -> tuple[Tensor, ...]:
    """The attended values and the weights."""
    tensors: Any = inputs[: _fused.tensors]
    if torch.is_grad_enabled() or needs_dispatcher(tensors):
        return _fused(*inputs, "cpu")
    for tensor in tensors:
        if tensor is not None and (not tensor.is_contiguous() or tensor.is_neg()):
            return _fused(*inputs, "cpu")
    # The registry has nothing to add to this call, and would take longer than the kernel.
    return backend_module(__name__, "cpu").infer(inputs)


def takes_step_kernel(query: Tensor, key: Tensor, weight: Tensor, value: Tensor) -> bool:
    B, N, _ = query.shape
    memories, S, width = value.shape
    if N != 1 or key.shape[0] != memories:
        return False
    # The rules have nothing against so few queries, and would take a tenth of the step to say so.
    if size_or(B, MOST_PROJECTED + 1) <= MOST_PROJECTED and runs_eagerly_on_cpu(query, key, weight, value):
        return True
    if not query.is_cpu or torch.is_autocast_enabled("cpu"):
        return False
    if not query.dtype == key.dtype == weight.dtype == value.dtype == torch.float32:
        return False
    H, h = weight.shape
    sizes = {"pairs": B * H * S, "h": h, "sample_work": S * (h + width // H)}
    return choose_backend("additive_attention", _CPU, torch.float32, **sizes) == "cpu"
