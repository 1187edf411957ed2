"""`form=hops` on a knowledge graph: reads a question, and plans a walk from each node that it names."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...core.family import AxisNames
from ...layers.habits import Device, WholeModel
from ...layers.text import BiLstm
from ..encoders import KnownWordEmbedding
from ..graph import reversed_name
from ..schema import Schema
from ..word_tables import relation_hints
from .config import KnowledgeConfig

KINDS = NODES, COUNT, TRUTH = range(3)  # of answer
_HINT = 2.0  # the logit for a word that looks like a relation's name


class Plan(NamedTuple):
    """For each of W walks. M counts the relations, and then their inverses."""

    moves: Tensor  # [W, hops, M]: the chance that each hop follows each
    keeps: Tensor  # [W, hops]: the share of the topic's own mass that stays after each hop
    log_depths: Tensor  # [W, hops + 1]: of ending after 0, 1, 2... hops
    log_kinds: Tensor  # [W, 3]
    trust: Tensor  # [W]: the logit that training questions like this one were answered rightly


class Planner(WholeModel):
    """It sees a placeholder for each name, so nothing is learned for any node."""

    hints: Tensor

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
        self.hops = config.length - 1
        self.move_names = [*schema.relations, *map(reversed_name, schema.relations)]
        width = 2 * config.guide_dim
        self.embedding = KnownWordEmbedding(len(schema.words), config.word_dim, 1.0)
        self.encoder = BiLstm(config.word_dim, config.guide_dim)
        self.attention = nn.Linear(width, self.hops + 1)  # the last reads the question as a whole
        self.to_moves = nn.Linear(width, len(self.move_names))
        self.to_keeps = nn.Linear(width, self.hops)
        self.to_depths = nn.Linear(width, self.hops + 1)
        self.to_kinds = nn.Linear(width, len(KINDS))
        self.to_trust = nn.Linear(width, 1)
        nn.init.ones_(self.to_keeps.bias)  # the topic stays, unless answers show otherwise
        self.register_buffer("hints", _HINT * relation_hints(schema).repeat(1, 2), persistent=False)
        self.to(device=device, dtype=dtype)

    def forward(self, words: Tensor) -> Plan:
        """`words [W, S]` are padded with zeros."""
        real = words > 0
        states, _ = self.encoder(self.embedding(words), real)
        attention = self.attention(states).masked_fill(~real[..., None], -torch.inf).softmax(1).mT
        read = attention @ states
        by_hop, whole = read[:, :-1], read[:, -1]
        moves = self.to_moves(by_hop) + attention[:, :-1] @ self.hints[words]
        # The first hop returns to the topic only by a fact that says so.
        keeps = F.pad(self.to_keeps(whole).float().sigmoid()[:, 1:], (1, 0), value=1.0)
        return Plan(
            moves.float().softmax(-1),
            keeps,
            self.to_depths(whole).float().log_softmax(-1),
            self.to_kinds(whole).float().log_softmax(-1),
            self.to_trust(whole).float()[:, 0],
        )

    def weight_labels(self) -> AxisNames:
        moves = {0: self.move_names}
        return {"embedding.weight": {0: self.schema.words}, "to_moves.weight": moves, "to_moves.bias": moves}
