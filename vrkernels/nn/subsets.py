from collections.abc import Iterable

import torch
from torch import Tensor, nn

from ..ops.philox import new_seed
from ..ops.sampler import check_draw, subsets_from_seed


class SubsetSampler(nn.Module):
    """Draws `t` subsets of each size from `n` objects: anew in training, fixed in evaluation.

    The fixed subsets are the same on every device and backend, and use no random state.
    """

    def __init__(self, n: int, sizes: Iterable[int], t: int = 1) -> None:
        super().__init__()
        self.n, self.sizes, self.t = check_draw(n, sizes, t)

    def forward(self, device: torch.device, batch: int = 1) -> Tensor:
        """`[batch, S, t, max(sizes)]`; in evaluation `[1, ...]`, for every sample."""
        if self.training:
            return subsets_from_seed(new_seed(device), self.n, self.sizes, self.t, batch)
        seed = torch.zeros(1, dtype=torch.int64, device=device)
        return subsets_from_seed(seed, self.n, self.sizes, self.t, 1)

    def extra_repr(self) -> str:
        return f"n={self.n}, sizes={self.sizes}, t={self.t}"
