"""The authors' initialisation: Xavier-uniform weights and zero biases."""

import torch
from torch import Tensor, nn

from ..ops.dense import dense


class Linear(nn.Linear):
    """`nn.Linear`, on our own CPU product where that is the faster."""

    def forward(self, input: Tensor) -> Tensor:
        return dense(input, self.weight, self.bias)


def xavier(*shape: int) -> nn.Parameter:
    """A stack of `[out, in]` matrices, each initialised on its own."""
    bound = (6 / (shape[-2] + shape[-1])) ** 0.5
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))


def zeros(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.zeros(shape))


def linear(inputs: int, outputs: int, bias: bool = True) -> nn.Linear:
    layer = Linear(inputs, outputs, bias)
    nn.init.xavier_uniform_(layer.weight)
    if bias:
        nn.init.zeros_(layer.bias)
    return layer
