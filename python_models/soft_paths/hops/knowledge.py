"""`form=hops` on a graph of triples: a walk from each node that the question names."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ...core.family import AxisNames
from ...layers.habits import Device, WholeModel
from ..inputs import Wording
from ..schema import Schema
from .config import KnowledgeConfig
from .planner import Planner

KINDS = NODES, COUNT, TRUTH = range(3)  # of answer
MOST_SHARED = 2  # hops that two paths take together after they have met, and that each takes before


class Intent(NamedTuple):
    """For each of W walks, its `Plan`'s choices, and what its question asks of the nodes that it reaches."""

    moves: Tensor  # [W, hops, M]
    leaving: Tensor  # [W, 1]
    log_depths: Tensor  # [W, hops + 1]: of ending after 0, 1, 2... hops
    log_shared: Tensor  # [W, MOST_SHARED + 1]: how many of two walks' last hops come after they have met
    log_kinds: Tensor  # [W, 3]
    trust: Tensor  # [W]: the logit that training questions like this one were answered rightly
    undecided: Tensor  # [W]: a penalty


class KnowledgeModel(WholeModel):
    def __init__(
        self,
        config: KnowledgeConfig,
        schema: Schema,
        *,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.config = config
        self.schema = schema
        self.guide = Planner(config, schema)
        self.to_shared = nn.Linear(2 * config.guide_dim, MOST_SHARED + 1)
        self.to_kinds = nn.Linear(2 * config.guide_dim, len(KINDS))
        self.to_trust = nn.Linear(2 * config.guide_dim, 1)
        self.to(device=device, dtype=dtype)

    def forward(self, words: Tensor) -> Intent:
        """`words [W, S]` are padded with zeros."""
        plan = self.guide(Wording(words))
        return Intent(
            plan.moves,
            plan.leaving,
            plan.log_endings,
            self.to_shared(plan.question).float().log_softmax(-1),
            self.to_kinds(plan.question).float().log_softmax(-1),
            self.to_trust(plan.question).float()[:, 0],
            plan.undecided_ways,
        )

    def weight_labels(self) -> AxisNames:
        present = self.state_dict()
        return {key: axes for key, axes in self.guide.weight_labels().items() if key in present}
