"""What lets the zoo's modules keep PyTorch's habits."""

from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from vrkernels.nn.init import xavier

Device = torch.device | str | None


class WholeModel(nn.Module):
    """A model that follows from its `config` and its `schema`."""

    config: Any
    schema: Any

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Gives it a new model's weights and buffers, as is needed after `to_empty`."""
        with torch.device("cpu"):
            fresh = type(self)(self.config, self.schema)
        own = dict(chain(self.named_parameters(), self.named_buffers()))
        for name, tensor in chain(fresh.named_parameters(), fresh.named_buffers()):
            own[name].copy_(tensor)


@torch.no_grad()
def reset_matrices(*stacks: Tensor) -> None:
    """As `xavier` makes them."""
    for stack in stacks:
        stack.copy_(xavier(*stack.shape))


def must_be_called(layer: nn.Module, kind: type[nn.Module]) -> bool:
    """Whether a hook, pruning or an adapter would be passed over by using the layer's weights directly."""
    hooks = layer._forward_pre_hooks, layer._forward_hooks, layer._backward_pre_hooks, layer._backward_hooks
    return any(hooks) or type(layer).forward is not kind.forward
