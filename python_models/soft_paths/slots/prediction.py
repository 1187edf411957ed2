"""The paper's answer layer, on Eq. 10 of both kinds of destination."""

import torch
from torch import Tensor, nn

from ..inputs import GraphBatch
from .config import SlotsConfig
from .switches import THRESHOLD, switches


class SumsReadout(nn.Module):
    """A softmax suits a question about one thing. A comparison has several destinations, and only
    the plain sum of their features under a sigmoid tells how many of them have each value."""

    def __init__(self, config: SlotsConfig, question_dim: int, features: int, outputs: int) -> None:
        super().__init__()
        self.starts_as_switches = config.switches
        sets = 2 * config.paths
        units = sets * config.hidden
        self.features = nn.Parameter(torch.empty(sets, features, units))
        self.question = nn.Linear(question_dim, units)
        self.answer = nn.Linear(units, outputs)
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        sets, features, units = self.features.shape
        if not self.starts_as_switches:
            nn.init.normal_(self.features, std=0.3)
            return
        self.features.copy_(switches(sets * features, units).view_as(self.features))
        # The switches turn on at different sums, so that some tell one destination from two.
        self.question.bias.uniform_(3 * THRESHOLD, 0)

    def forward(self, batch: GraphBatch, question: Tensor, ends: Tensor) -> Tensor:
        """`ends [B, 2 * paths, N]` are the destinations under a softmax, and then under a sigmoid."""
        found = (ends @ batch.nodes).flatten(1) @ self.features.flatten(0, 1)
        return self.answer((found + self.question(question.float())).relu())
