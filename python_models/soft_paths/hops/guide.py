"""`form=hops`: a path of a few hops, whose words may stand anywhere in the question.

Each word chooses the node of the path that it describes, and each hop chooses the word that names its
relation. Their context says which way the edge is followed. Nothing is assumed of word order.

The path may end after any hop, or take all its hops in the opposite order, and the heads answer for
each of these endings apart. Mixing their sets instead would let the path that is learned first hide
what another could do.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import vrkernels

from ..encoders import new_encoder
from ..graph import Graph, GraphBuilder, reversed_name
from ..inputs import GraphBatch
from ..journey import STAY, Endings, Journey, Travel
from ..schema import Schema
from ..word_tables import GAIN, Filters, WordReader, mismatch, relation_hints, zero_table
from .config import HopsConfig

_ANY = "<any>"
_WAYS = 3  # against an edge, along it, or either
_HINT = 3.0  # the logit for a word that looks like a relation's name
_SURE = 1e-6  # how near to 0 and 1 a chance may be


class Hops(nn.Module):
    """A path has `length` slots for filters: its start, the nodes between hops, and its end.

    Attributes:
        kind_names: the relations that a word may name.
        move_names: what each of a journey's kinds of move stands for.
    """

    hints: Tensor

    def __init__(self, config: HopsConfig, schema: Schema, builder: GraphBuilder) -> None:
        super().__init__()
        self.hops = config.length - 1
        words = len(schema.words)
        width = 2 * config.guide_dim
        # The builder lists the relations one way, then the other, then the edges without a direction.
        self.directed = len(schema.relations)
        undirected = builder.edge_names[2 * self.directed :]
        self.kind_names = [*schema.relations, _ANY, *undirected]
        self.move_names = [*builder.edge_names, _ANY, reversed_name(_ANY), STAY]

        self.reader = WordReader(schema, config.word_dim)
        self.encoder = new_encoder(config)
        self.from_word = nn.Linear(width, width)
        self.from_question = nn.Linear(width, width, bias=False)
        self.to_slots = nn.Linear(width, config.length + 1)  # the last is "unused"
        self.to_hops = nn.Linear(width, self.hops)
        self.to_ways = nn.Linear(width, _WAYS)
        self.to_kinds = nn.Linear(width, len(self.kind_names), bias=False)
        self.to_attributes = nn.Linear(width, len(schema.labels))
        self.to_endings = nn.Linear(width, config.length + 1)  # the last takes the hops backwards
        self.to_leaving = nn.Linear(width, 1)
        with torch.no_grad():
            self.to_slots.bias[0] = 1  # most descriptions are of the start
            self.to_kinds.weight.zero_()
            self.to_attributes.bias.fill_(3)
            self.to_leaving.bias.fill_(-2)
        self.relations = zero_table(words, len(self.kind_names))
        self.filters = Filters(schema, builder.node_dim)
        hints = F.pad(relation_hints(schema), (0, 1 + len(undirected)))
        self.register_buffer("hints", _HINT * hints, persistent=False)

    def tables(self) -> list[nn.Module]:
        return [self.relations, self.filters]

    def forward(self, batch: GraphBatch, graph: Graph) -> Travel:
        words = self.reader.words(batch)
        real = words > 0
        states, question = self.encoder(self.reader(batch), real)
        context = (self.from_word(states) + self.from_question(question)[:, None]).relu()

        log_slots = self.to_slots(context).float().log_softmax(-1)
        slots = log_slots.exp()[..., :-1] * real[..., None]
        passing = self.filters(words, graph.nodes, mismatch(batch, self.to_attributes(context).sigmoid()))
        failing = slots.mT[..., None] * (-passing.float()).sigmoid()[:, None]  # [B, T, S, N]
        filters = torch.log1p(-(1 - _SURE) * failing).sum(2).exp() * graph.mask[:, None]
        steering = self._find_relation_words(words, context)
        by_word, log_ways = self._moves_of_words(words, context)
        log_endings = self.to_endings(question).float().log_softmax(-1)
        leaving = self.to_leaving(question).float().sigmoid()
        with torch.autocast(words.device.type, enabled=False):  # probabilities need float32
            moves = steering @ by_word
            transitions = self._transitions(graph, moves)
            arrivals = _follow(transitions, filters)
            arrivals_backwards = _follow(transitions.flip(1), filters)
        ends = torch.cat([arrivals, arrivals_backwards[:, -1:]], 1) * filters[:, -1:]
        if self.hops > 1:  # a path may have to leave its start behind, as the word "other" asks
            ends = torch.cat([ends[:, :2], ends[:, 2:] * (1 - leaving * filters[:, 0])[:, None]], 1)
        endings = Endings(ends, log_endings.exp())

        backwards = endings.weights[:, -1:, None]
        journey = _journey(
            arrivals.lerp(arrivals_backwards, backwards),
            endings,
            moves.lerp(moves.flip(1), backwards),
            steering.lerp(steering.flip(1), backwards),
            failing,
        )
        penalty = ((log_slots.mean(-1) * real).sum(1) / real.sum(1)).mean() + log_endings.mean()
        penalty = penalty + (steering.detach() * log_ways.mean(-1)[:, None]).sum(2).mean()
        return Travel(journey, question, -penalty, endings=endings)

    def _find_relation_words(self, words: Tensor, context: Tensor) -> Tensor:
        """`[B, hops, S]`: each hop's attention. A word that an earlier hop has taken is passed over."""
        logits = (self.to_hops(context) + self.hints[words].amax(-1, keepdim=True)).float()
        free = torch.zeros_like(logits[..., 0]).masked_fill(words == 0, -torch.inf)
        found = []
        for hop in range(self.hops):
            found.append((logits[..., hop] + free).softmax(-1))
            free = free + torch.log1p(-0.99 * found[-1])
        return torch.stack(found, 1)

    def _moves_of_words(self, words: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        """`[B, S, kinds of edge]`: the move that each word names. Also the logarithms of its ways."""
        kinds = (
            (GAIN * self.relations(words) + self.to_kinds(context) + self.hints[words]).float().softmax(-1)
        )
        log_ways = self.to_ways(context).float().log_softmax(-1)
        against, along, either = log_ways.exp().split(1, -1)
        directed, any_kind, undirected = kinds.tensor_split((self.directed, self.directed + 1), -1)
        ways = against + either, along + either
        moves = [*(directed * way for way in ways), undirected, *(any_kind * way for way in ways)]
        return torch.cat(moves, -1), log_ways

    def _transitions(self, graph: Graph, moves: Tensor) -> Tensor:
        """The logits `[B, hops, N, N]` with which each hop leads from node to node."""
        edges = graph.edges.float()
        any_edge = edges[..., : 2 * self.directed].unflatten(-1, (2, self.directed)).sum(-1).clamp(max=1)
        return torch.einsum("btk,bijk->btij", moves, torch.cat([edges, any_edge], -1)).logit(_SURE)


def _follow(transitions: Tensor, filters: Tensor) -> Tensor:
    """`[B, T, N]`: the start, and the set that each hop arrives at. Sets lead to sets, by noisy-or."""
    arrivals = [filters[:, 0]]
    for hop, logits in enumerate(transitions.split(1, 1)):
        departing = arrivals[-1] * filters[:, hop] if hop else arrivals[-1]
        arrivals.append(vrkernels.propagate(departing, logits, norm="noisy_or")[:, 1])
    return torch.stack(arrivals, 1)


def _journey(arrivals: Tensor, endings: Endings, moves: Tensor, steering: Tensor, failing: Tensor) -> Journey:
    """For display. A path that has ended stays where it is, and the last step applies the end's filter."""
    early = endings.weights[:, :-2, None]
    going_on = 1 - early.cumsum(1)  # the chance of making each hop
    ended = (early * arrivals[:, :-1]).cumsum(1)
    last = (endings.weights[..., None] * endings.sets).sum(1, keepdim=True)
    path = torch.cat([ended + going_on * arrivals[:, :-1], last], 1)
    moves = torch.cat([going_on * moves, 1 - going_on], -1)
    # A word serves a step if it turns nodes away there, or names the hop that leads there.
    served = (failing.amax(-1) + F.pad(going_on * steering, (0, 0, 1, 0))).mT
    served = torch.cat([served, 1 - served.sum(-1, keepdim=True)], -1)
    return Journey(path[:, None], served[:, :, None], {}, moves[:, None])
