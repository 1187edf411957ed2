"""The paper's convolutional guide, with several self-attentions."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

AVERAGES = 8
_GAPS = 1, 2, 4, 8  # between the three words of each convolution, so that together they span 31
_POSITIONS = 64  # words further from an end share the last


def _with_neighbours(x: Tensor, gap: int) -> Tensor:
    """`[B, S, C]` gives `[B, S, 3C]`. A product with it is a convolution, and quicker at these sizes."""
    padded = F.pad(x, (0, 0, gap, gap))
    return torch.cat([padded[:, : x.shape[1]], x, padded[:, 2 * gap :]], -1)


class AveragesEncoder(nn.Module):
    """As in the encoder that the paper cites (Gehring et al., 2017), words know their position, and
    deep convolutions decide the attention while a shallow one gives what is averaged.

    A single average mixes the words of all the question's descriptions. Each of several can take one.
    """

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        channels = 2 * width
        self.values = nn.Linear(inputs, channels, bias=False)
        self.from_start = nn.Embedding(_POSITIONS, channels)
        self.from_end = nn.Embedding(_POSITIONS, channels)
        self.layers = nn.ModuleList(nn.Linear(3 * channels, channels) for _ in _GAPS)
        self.attention = nn.Linear(channels, AVERAGES, bias=False)
        nn.init.orthogonal_(self.values.weight)
        for positions in (self.from_start, self.from_end):
            nn.init.normal_(positions.weight, std=0.3)

    def forward(self, x: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
        """Each word's state `[B, S, C]`, and the averages side by side, `[B, AVERAGES * C]`."""
        values = self.values(x)
        place = torch.arange(x.shape[1], device=x.device)
        remaining = real.sum(1, keepdim=True) - 1 - place
        x = values + self.from_start(place.clamp(max=_POSITIONS - 1))
        x = x + self.from_end(remaining.clamp(0, _POSITIONS - 1))
        kept = real[..., None].to(x.dtype)
        for layer, gap in zip(self.layers, _GAPS, strict=True):
            x = x + layer(_with_neighbours(x * kept, gap)).relu()
        states = F.layer_norm(x, x.shape[-1:])
        weights = self.attention(states).mT.masked_fill(~real[:, None], -torch.inf).softmax(-1)
        averages = (weights @ values).flatten(1)
        return states, F.layer_norm(averages, averages.shape[-1:])
