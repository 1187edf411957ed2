"""Reads a question, and plans a path of a few hops. Nothing is assumed of word order.

Each hop chooses the word that names its relation, and that word's context says which way the edge is
followed. Where nodes have attributes, each word also chooses the node of the path that it describes.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...core.family import AxisNames, labelled_rows
from ..encoders import new_encoder
from ..graph import reversed_name
from ..inputs import GraphBatch, Wording
from ..schema import Schema
from ..word_tables import (
    GAIN,
    Filters,
    WordReader,
    mismatch,
    relation_hints,
    spelled_relations,
    table_labels,
    zero_table,
)
from .config import HopsConfig, KnowledgeConfig

_ANY = "<any>"
_HINT = 3.0  # the logit for a word that looks like a relation's name
_SPELLED = 10.0  # and on triples, which may have hundreds of relations, for one that is the name
_FEW_NODES = 32
_RIVAL = 0.25  # a definite hop also follows the moves with this share of the best one's chance


class Plan(NamedTuple):
    """For each of B questions of S words."""

    moves: Tensor  # [B, hops, M]: the chance that each hop makes each of `Planner.move_names`
    leaving: Tensor  # [B, 1]: the chance that the path may not return to its start, as "other" asks
    log_endings: Tensor  # [B, K]: after 0, 1, 2... hops; see also `Planner.may_go_backwards`
    steering: Tensor  # [B, hops, S]: the word that names each hop
    log_ways: Tensor  # [B, S, ways]
    context: Tensor  # [B, S, width]
    question: Tensor  # [B, width]

    @property
    def undecided_ways(self) -> Tensor:
        """`[B]`: a penalty that keeps the hops from committing early to a direction."""
        return -(self.steering.detach() * self.log_ways[..., :2].mean(-1)[:, None]).sum(2).mean(1)


def followed(moves: Tensor) -> Tensor:
    """The moves that a definite hop makes. It may be two, as "spouse" may be stored either way round."""
    return moves >= _RIVAL * moves.amax(-1, keepdim=True)


class Planner(nn.Module):
    """It sees a placeholder for each name, so nothing is learned for any node.

    Args:
        node_names: the features of a node. A graph of triples has none.
        undirected: the kinds of edge without a direction, which are made from those features.

    Attributes:
        may_go_backwards: whether a last ending takes all the hops in the opposite order.
        kind_names: the relations that a word may name.
        move_names: each relation against its edges, each along them, the undirected kinds, and any relation.
    """

    hints: Tensor

    def __init__(
        self,
        config: HopsConfig | KnowledgeConfig,
        schema: Schema,
        node_names: Sequence[str] = (),
        undirected: Sequence[str] = (),
    ) -> None:
        super().__init__()
        self.schema = schema
        self.node_names = node_names
        self.hops = config.length - 1
        has_attributes = bool(schema.labels)
        any_kind = [_ANY] * has_attributes
        self.kind_names = [*schema.relations, *any_kind, *undirected]
        self.kind_counts = len(schema.relations), len(any_kind), len(undirected)
        self.move_names = [*schema.relations, *map(reversed_name, schema.relations), *undirected]
        self.move_names += [*any_kind, *map(reversed_name, any_kind)]

        # A stored optimizer knows the weights by their order here.
        width = 2 * config.guide_dim
        self.reader = WordReader(schema, config.word_dim)
        self.encoder = new_encoder(config)
        self.from_word = nn.Linear(width, width)
        self.from_question = nn.Linear(width, width, bias=False)
        if has_attributes:
            self.to_slots = nn.Linear(width, config.length + 1)  # the last is "unused"
            nn.init.ones_(self.to_slots.bias[:1])  # most descriptions are of the start
        self.to_hops = nn.Linear(width, self.hops)
        # Against an edge, along it, or either. On triples only shares matter, so half of each will do.
        self.to_ways = nn.Linear(width, 2 + has_attributes)
        nn.init.constant_(self.to_ways.bias[2:], -3)  # it reaches the most, and would hide the right way
        self.to_kinds = nn.Linear(width, len(self.kind_names), bias=False)
        nn.init.zeros_(self.to_kinds.weight)
        if has_attributes:
            self.to_attributes = nn.Linear(width, len(schema.labels))
            nn.init.constant_(self.to_attributes.bias, 3)
        # The wrong word may be taken first. With four hops, though, the opposite order invites detours.
        self.may_go_backwards = isinstance(config, HopsConfig) and (self.hops <= 3 or not config.definite)
        self.to_endings = nn.Linear(width, config.length + self.may_go_backwards)
        self.to_leaving = nn.Linear(width, 1)
        nn.init.constant_(self.to_leaving.bias, -2)  # the start stays, unless answers show otherwise
        self.relations = zero_table(len(schema.words), len(self.kind_names))
        if has_attributes:
            self.filters = Filters(schema, len(node_names))
        hints = _HINT * F.pad(relation_hints(schema), (0, len(any_kind) + len(undirected)))
        # In a large graph, a path that begins vaguely or leads to all alike nodes is soon everywhere, and
        # learns nothing. So the larger the graphs, the more surely a name is at first the start.
        self.vastness = math.log(max(1, schema.usual_nodes / _FEW_NODES))
        hints[:, hints.shape[1] - len(undirected) :] -= 1.5 * self.vastness
        if not has_attributes:
            spelled = spelled_relations(schema)
            hints = hints.maximum(_SPELLED * spelled)
            # The names start alike, so that one which training seldom has is read as the others are.
            vectors = self.reader.embedding.weight.data
            vectors.lerp_(torch.randn_like(vectors[0]), spelled.amax(1, keepdim=True))
        self.register_buffer("hints", hints, persistent=False)

    def tables(self) -> list[nn.Module]:
        return [self.relations, self.filters]

    def weight_labels(self) -> AxisNames:
        """For a model that holds this as its `guide`."""
        return {
            "guide.reader.embedding.weight": {0: self.schema.words},
            "guide.to_kinds.weight": {0: self.kind_names},
            **table_labels(self.schema, self.node_names, self.kind_names),
            **labelled_rows("guide.to_attributes", self.schema.labels),
        }

    def forward(self, batch: GraphBatch | Wording) -> Plan:
        words = self.reader.words(batch)
        states, question = self.encoder(self.reader(batch), words > 0)
        context = (self.from_word(states) + self.from_question(question)[:, None]).relu()
        steering = self._find_relation_words(words, context)
        by_word, log_ways = self._moves_of_words(words, context)
        with torch.autocast(words.device.type, enabled=False):  # probabilities need float32
            moves = steering @ by_word
        leaving = self.to_leaving(question).float().sigmoid()
        log_endings = self.to_endings(question).float().log_softmax(-1)
        return Plan(moves, leaving, log_endings, steering, log_ways, context, question)

    def describe(
        self, batch: GraphBatch, plan: Plan, nodes: Tensor, strictness: float
    ) -> tuple[Tensor, Tensor]:
        """`[B, length, S, N]`: the chance that each word turns each node away from each place of the path.

        Also `[B]`, a penalty that keeps the words from committing early to a place.
        """
        words = self.reader.words(batch)
        real = words > 0
        as_start = F.pad(2 * self.vastness * (words == self.reader.unknown)[..., None], (0, self.hops + 1))
        log_slots = (self.to_slots(plan.context).float() + as_start).log_softmax(-1)
        slots = log_slots.exp()[..., :-1] * real[..., None]
        lacking = mismatch(batch, self.to_attributes(plan.context).sigmoid())
        assert lacking is not None
        passing = self.filters(words, nodes, strictness * lacking)
        failing = slots.mT[..., None] * (-passing.float()).sigmoid()[:, None]
        return failing, -(log_slots.mean(-1) * real).sum(1) / real.sum(1)

    def _find_relation_words(self, words: Tensor, context: Tensor) -> Tensor:
        """`[B, hops, S]`: each hop's attention. A word that an earlier hop has taken is passed over."""
        logits = (self.to_hops(context) + self.hints[words].amax(-1, keepdim=True).clamp(max=_HINT)).float()
        free = torch.zeros_like(logits[..., 0]).masked_fill(words == 0, -torch.inf)
        found = []
        for hop in range(self.hops):
            found.append((logits[..., hop] + free).softmax(-1))
            free = free + torch.log1p(-0.99 * found[-1])
        return torch.stack(found, 1)

    def _moves_of_words(self, words: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        """`[B, S, M]`: the move that each word names. Also the logarithms of its ways."""
        hints = self.hints[words]
        # Context learns which relations are common, and would overrule the name of a rare one.
        from_context = self.to_kinds(context) * (hints.amax(-1, keepdim=True) < _SPELLED)
        logits = GAIN * self.relations(words) + from_context + hints
        directed, any_kind, undirected = logits.float().softmax(-1).split(self.kind_counts, -1)
        log_ways = self.to_ways(context).float().log_softmax(-1)
        chances = log_ways.exp()
        ways = (chances[..., :2] + chances[..., 2:].sum(-1, keepdim=True)).split(1, -1)
        moves = [*(directed * way for way in ways), undirected, *(any_kind * way for way in ways)]
        return torch.cat(moves, -1), log_ways
