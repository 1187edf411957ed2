"""One call of an operator, as the benchmark and the tests pass it around."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class Case:
    """A call of a public operator. Its counts of work leave out padding and masked edges."""

    operator: str
    arguments: dict[str, Any]
    flops: float = 0  # of the matrix products in forward plus backward
    hidden_units: float = 0  # pairwise activations in one pass

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in self.arguments.items() if isinstance(value, Tensor)}

    @property
    def leaves(self) -> dict[str, Tensor]:
        return {name: tensor for name, tensor in self.tensors.items() if tensor.requires_grad}

    @property
    def device(self) -> torch.device:
        return torch.device(self.arguments.get("device") or next(iter(self.tensors.values())).device)

    @property
    def dtype(self) -> torch.dtype:
        """The sampler alone has no floating-point input."""
        return next((tensor.dtype for tensor in self.leaves.values()), torch.int32)

    def with_arguments(self, **arguments: Any) -> "Case":
        return replace(self, arguments=self.arguments | arguments)

    def map_tensors(self, change: Callable[[Tensor], Tensor]) -> "Case":
        changed = {
            name: change(tensor.detach()).requires_grad_(tensor.requires_grad)
            for name, tensor in self.tensors.items()
        }
        return self.with_arguments(**changed)

    def to(self, device: torch.device | str | None = None, dtype: torch.dtype | None = None) -> "Case":
        moved = self.map_tensors(
            lambda tensor: tensor.to(device, dtype if tensor.is_floating_point() else None)
        )
        if device and "graph" in self.arguments:
            moved = moved.with_arguments(graph=self.arguments["graph"].to(device))
        return moved.with_arguments(device=device) if device and "device" in self.arguments else moved


def leaf(*shape: int, scale: float = 1.0) -> Tensor:
    return (torch.randn(shape) * scale).requires_grad_()
