"""The heads that have weights: the paper's learned layer, and multiple choice."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .config import PathConfig
from .inputs import GraphBatch
from .sets import mean_values

_HIDDEN = 256
_OVERLAP = 4.0  # the logit that shared words are worth at first


class Readout(nn.Module):
    """Scores from the destinations' features and the question."""

    def __init__(self, config: PathConfig, values: int, outputs: int) -> None:
        super().__init__()
        width = 2 * config.guide_dim
        self.embed = nn.Linear(values, width, bias=False)
        self.mlp = nn.Sequential(
            nn.Linear(config.paths * (width + 1) + width, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, outputs)
        )

    def forward(self, batch: GraphBatch, question: Tensor, ends: Tensor) -> Tensor:
        found = self.embed(mean_values(ends, batch.nodes)).flatten(1)
        return self.mlp(torch.cat([found, ends.amax(-1), question.float()], 1))


class Choice(nn.Module):
    """An option scores by the words that it shares with the destinations, and by a learned fit."""

    def __init__(self, config: PathConfig, values: int) -> None:
        super().__init__()
        self.readout = Readout(config, values, 2 * config.guide_dim)
        self.overlap = nn.Parameter(torch.tensor(_OVERLAP))

    def reset_parameters(self) -> None:
        nn.init.constant_(self.overlap, _OVERLAP)

    def forward(self, batch: GraphBatch, question: Tensor, ends: Tensor) -> Tensor:
        options = batch.options / batch.options.sum(-1, keepdim=True).clamp(min=1)
        options = F.pad(options, (0, batch.nodes.shape[2] - options.shape[2]))  # no image features
        shared = (options @ mean_values(ends, batch.nodes).mT).sum(-1)
        fit = (self.readout.embed(options) @ self.readout(batch, question, ends)[..., None])[..., 0]
        return (self.overlap * shared + fit).masked_fill(~batch.option_mask, -torch.inf).softmax(-1)
