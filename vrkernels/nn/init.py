"""The authors' initialisation: Xavier-uniform weights and zero biases."""

from typing import TypedDict

import torch
from torch import Tensor, nn
from typing_extensions import Unpack

from .._torch_state import has_hooks
from ..ops.dense import dense

Device = torch.device | str | int | None


class Factory(TypedDict, total=False):
    """Where a module's parameters are made."""

    device: Device
    dtype: torch.dtype | None


class Linear(nn.Linear):
    """`nn.Linear`, on our own CPU product where that is the faster."""

    is_xavier: bool = False  # otherwise it starts as PyTorch's does

    def reset_parameters(self) -> None:
        super().reset_parameters()  # the authors' code draws these first too
        if self.is_xavier:
            self.start_as_xavier()

    def start_as_xavier(self) -> None:
        self.is_xavier = True
        nn.init.xavier_uniform_(self.weight)
        reset_biases(self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return dense(input, self.weight, self.bias)


def is_plain(layer: nn.Module) -> bool:
    """Whether its weights say all that it does, so that a caller may apply them in parts.

    A hook, pruning or an adapter takes effect only if the layer is called.
    """
    return type(layer).forward is Linear.forward and "forward" not in layer.__dict__ and not has_hooks(layer)


def reset_weights(*stacks: Tensor | None) -> None:
    """Each is a stack of `[out, in]` matrices, which are initialised on their own."""
    for stack in stacks:
        if stack is not None:
            bound = (6 / (stack.shape[-2] + stack.shape[-1])) ** 0.5
            nn.init.uniform_(stack, -bound, bound)


def reset_biases(*biases: Tensor | None) -> None:
    for bias in biases:
        if bias is not None:
            nn.init.zeros_(bias)


def reset_children(module: nn.Module) -> None:
    """Each child resets what it holds. One that cannot, such as a container, is looked into."""
    for child in module.children():
        reset = getattr(child, "reset_parameters", None)
        if reset is None:
            reset_children(child)
        else:
            reset()


def xavier(*shape: int, **factory: Unpack[Factory]) -> nn.Parameter:
    """A stack of `[out, in]` matrices, each initialised on its own."""
    stack = nn.Parameter(torch.empty(shape, **factory))
    reset_weights(stack)
    return stack


def zeros(*shape: int, **factory: Unpack[Factory]) -> nn.Parameter:
    return nn.Parameter(torch.zeros(shape, **factory))


def linear(inputs: int, outputs: int, bias: bool = True, **factory: Unpack[Factory]) -> nn.Linear:
    layer = Linear(inputs, outputs, bias, **factory)
    layer.start_as_xavier()
    return layer
