"""One or two linear layers of the same nodes, as GATv2 needs. It is not public, and has only CPU kernels.

One call for both spares autograd a node and a sum. Rows that are nearly all zero, such as the bags of words
of a citation graph, cost only their other values.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ...backends import runs_eagerly_on_cpu
from ..dense import dense, takes_cpu_kernel
from ..registry import register

Layer = tuple[Tensor, Tensor | None]  # a weight and a bias


class Inputs(NamedTuple):
    x: Tensor  # [rows, inputs]
    weight: Tensor
    bias: Tensor | None
    second_weight: Tensor | None  # without it, the second output is empty
    second_bias: Tensor | None
    is_bags: bool  # x is nearly all zeros, and takes no gradient

    def on_reference(self) -> tuple[Tensor, Tensor]:
        first = F.linear(self.x, self.weight, self.bias)
        if self.second_weight is None:
            return first, first.new_empty(0)
        return first, F.linear(self.x, self.second_weight, self.second_bias)


_fused = register(__name__, Inputs, outputs=2)
_LEAST_SIZE = 256  # of the rows and of the inputs; a smaller product does not repay the look at its zeros
_SAMPLED_ROWS = 32
_DENSEST = 1 / 16  # a value that is not zero costs up to that many times its share of a plain product


def _is_bags(x: Tensor) -> bool:
    """A wrong guess from these few rows costs only time."""
    if (x.requires_grad and torch.is_grad_enabled()) or min(x.shape) < _LEAST_SIZE:
        return False
    sample = x[:: len(x) // _SAMPLED_ROWS]
    return int(sample.count_nonzero()) <= _DENSEST * sample.numel()


def project_nodes(x: Tensor, layers: Sequence[Layer]) -> Sequence[Tensor]:
    """`F.linear` of `x [rows, inputs]`, for each layer."""
    first, second = (*layers, (None, None))[:2]
    weights = [weight for weight, _ in layers]
    if runs_eagerly_on_cpu(x, *first, *second) and all(weight.shape[1] == x.shape[1] for weight in weights):
        is_bags = _is_bags(x)
        if is_bags or takes_cpu_kernel("dense", x, weights[0]):
            return _fused(x, *first, *second, is_bags, "cpu")[: len(layers)]
    return [dense(x, *layer) for layer in layers]
