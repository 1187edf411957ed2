"""The streams of Table 5.4's baselines, which have no CRN."""

from torch import Tensor, nn

from vrkernels.nn.init import linear

from ...layers.dense import Modulated
from ...layers.text import Text
from .textual import masked_maximum


class AveragedFrames(nn.Module):
    """A video as one vector, whatever the question."""

    def __init__(self, channels: int, dim: int) -> None:
        super().__init__()
        self.project = linear(channels, dim)

    def forward(self, appearance: Tensor) -> Tensor:
        """The mean over space and time, `[B, 1, dim]`."""
        return self.project(appearance.movedim(3, 1).flatten(2).mean(2))[:, None]


class PooledSubtitles(nn.Module):
    """The maximum over the pre-selected words (Eq. 5.18), or else the text encoder's own summary."""

    def __init__(self, dim: int, queries: int, preselect: bool) -> None:
        super().__init__()
        self.select = Modulated(dim, queries) if preselect else None

    def forward(self, passage: Text, *queries: Tensor) -> Tensor:
        """`[B, 1 or A, dim]`."""
        if self.select is None:
            return passage.summary
        return masked_maximum(self.select(passage.words, *queries), passage.mask)
