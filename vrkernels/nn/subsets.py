"""The subset sampler, as a module that knows training from evaluation."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from .._torch_state import is_exporting, outside_tracing
from ..ops.philox import new_seed
from ..ops.sampler import check_draw, subsets_from_seed
from .init import Device


def _fixed_subsets(n: int, sizes: list[int], t: int, device: torch.device) -> Tensor:
    return subsets_from_seed(torch.zeros(1, dtype=torch.int64, device=device), n, sizes, t, 1)


@torch.compiler.assume_constant_result
def _fixed_subsets_as_lists(n: int, sizes: list[int], t: int) -> list[list[list[list[int]]]]:
    """Drawn outside the trace, so that an exported program holds a constant in place of the sampler."""
    with outside_tracing():
        return _fixed_subsets(n, sizes, t, torch.device("cpu")).tolist()


class SubsetSampler(nn.Module):
    """Draws `t` subsets of each size from `n` objects: anew in training, fixed in evaluation.

    The fixed subsets are the same on every device and backend, and use no random state. It has no
    parameters, and takes `device` and `dtype` only so that all modules can be built alike.
    """

    def __init__(
        self,
        n: int,
        sizes: Iterable[int],
        t: int = 1,
        *,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.n, self.sizes, self.t = check_draw(n, sizes, t)

    def reset_parameters(self) -> None:
        """There are none."""

    def forward(self, device: torch.device, batch: int = 1) -> Tensor:
        """`[batch, S, t, max(sizes)]`; in evaluation `[1, ...]`, for every sample."""
        if self.training:
            return subsets_from_seed(new_seed(device), self.n, self.sizes, self.t, batch)
        if is_exporting():
            rows = _fixed_subsets_as_lists(self.n, self.sizes, self.t)
            return torch.tensor(rows, dtype=torch.int32, device=device)
        return _fixed_subsets(self.n, self.sizes, self.t, device)

    def extra_repr(self) -> str:
        return f"n={self.n}, sizes={self.sizes}, t={self.t}"
