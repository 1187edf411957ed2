"""What lets the zoo's modules keep PyTorch's habits."""

from itertools import chain
from typing import Any

import torch
from torch import nn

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
