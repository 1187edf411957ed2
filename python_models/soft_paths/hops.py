"""`form=hops`: a path of a few hops, whose words may stand anywhere in the question.

Each word chooses the node of the path that it describes, and each hop chooses the word that names its
relation. Their context says which way the edge is followed. Nothing is assumed of word order.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import vrkernels

from ..data.graph.schema import Schema
from .config import SoftPathConfig
from .graph import Graph, GraphBuilder, reversed_name
from .guide import new_encoder
from .inputs import GraphBatch
from .journey import Journey, Travel
from .word_tables import GAIN, Filters, WordReader, mismatch, relation_hints, zero_table

STAY = "<stay>"
_ANY = "<any>"
_WAYS = 3  # against an edge, along it, or either
_HINT = 3.0  # the logit for a word that looks like a relation's name
_SURE = 1e-6  # how near to 0 and 1 a transition may be


class Hops(nn.Module):
    """Attributes: `move_names` say what each of a journey's kinds of move stands for."""

    hints: Tensor

    def __init__(self, config: SoftPathConfig, schema: Schema, builder: GraphBuilder) -> None:
        super().__init__()
        self.paths = config.paths
        self.length = config.length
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
        self.to_slots = nn.Linear(width, config.paths * config.length + 1)
        self.to_hops = nn.Linear(width, config.paths * (config.length - 1))
        self.to_stay = nn.Linear(width, config.paths * (config.length - 1))
        self.to_ways = nn.Linear(width, _WAYS)
        self.to_kinds = nn.Linear(width, len(self.kind_names), bias=False)
        self.to_attributes = nn.Linear(width, len(schema.labels))
        self.to_leaving = nn.Linear(width, config.paths)
        nn.init.zeros_(self.to_kinds.weight)
        nn.init.constant_(self.to_attributes.bias, 3.0)
        nn.init.constant_(self.to_leaving.bias, -2.0)
        self.relations = zero_table(words, len(self.kind_names))
        self.filters = Filters(schema, builder.node_dim)
        hints = F.pad(relation_hints(schema.words, schema.relations), (0, 1 + len(undirected)))
        self.register_buffer("hints", _HINT * hints, persistent=False)

    def tables(self) -> list[nn.Module]:
        return [self.relations, self.filters]

    def forward(self, batch: GraphBatch, graph: Graph) -> Travel:
        words = self.reader.words(batch)
        real = words > 0
        states, question = self.encoder(self.reader(batch), real)
        context = (self.from_word(states) + self.from_question(question)[:, None]).relu()

        log_slots = self.to_slots(context).float().log_softmax(-1)
        slots = log_slots.exp()[..., :-1] * real[..., None]  # the last slot is "unused"
        logits = self.filters(words, graph.nodes, mismatch(batch, self.to_attributes(context).sigmoid()))
        moves, steering, move_penalty = self._choose_moves(words, context, question)
        leaving = self.to_leaving(question).float().sigmoid()
        with torch.autocast(words.device.type, enabled=False):  # probabilities need float32
            failing = slots.mT[..., None] * (-logits.float()).sigmoid()[:, None]
            filters = torch.log1p(-(1 - _SURE) * failing).sum(2).exp()
            paths = self._walk(graph, filters.unflatten(1, (self.paths, self.length)), moves, leaving)

        slot_penalty = -((log_slots.mean(-1) * real).sum(1) / real.sum(1)).mean()
        # A word serves a step if it turns nodes away there, or names the hop that leads there.
        served = failing.detach().amax(-1).unflatten(1, (self.paths, self.length))
        served = (served + F.pad(steering.detach(), (0, 0, 1, 0))).movedim(-1, 1)
        served = torch.cat([served, 1 - served.sum(-1, keepdim=True)], -1)
        return Travel(Journey(paths, served, {}, moves), question, slot_penalty + move_penalty)

    def _choose_moves(self, words: Tensor, context: Tensor, question: Tensor) -> tuple[Tensor, ...]:
        """`[B, paths, T - 1, move_names]`, each word's part in them, and the penalty for committing."""
        hints = self.hints[words]
        kinds = (GAIN * self.relations(words) + self.to_kinds(context) + hints).float().softmax(-1)
        log_ways = self.to_ways(context).float().log_softmax(-1)
        against, along, either = log_ways.exp().split(1, -1)
        directed, any_kind, undirected = kinds.tensor_split((self.directed, self.directed + 1), -1)
        ways = against + either, along + either
        by_word = torch.cat(
            [*(directed * way for way in ways), undirected, *(any_kind * way for way in ways)], -1
        )

        attention = (self.to_hops(context) + hints.amax(-1, keepdim=True)).float().mT
        attention = attention.masked_fill((words == 0)[:, None], -torch.inf).softmax(-1)
        stay_logits = self.to_stay(question).float()[..., None]
        stay = stay_logits.sigmoid()
        with torch.autocast(words.device.type, enabled=False):
            moves = torch.cat([(1 - stay) * (attention @ by_word), stay], -1)
        hops = max(1, stay.shape[1])
        penalty = -(F.logsigmoid(stay_logits) + F.logsigmoid(-stay_logits)).sum(1).mean() / (2 * hops)
        penalty = penalty - (attention.detach() * log_ways.mean(-1)[:, None]).sum((1, 2)).mean() / hops
        shape = self.paths, self.length - 1
        return moves.unflatten(1, shape), ((1 - stay) * attention).unflatten(1, shape), penalty

    def _walk(self, graph: Graph, filters: Tensor, moves: Tensor, leaving: Tensor) -> Tensor:
        """Sets lead to sets, by noisy-or. `leaving` drops the start from the end, as "other" does."""
        B, N = graph.mask.shape
        edges = graph.edges.float()
        any_edge = edges[..., : 2 * self.directed].unflatten(-1, (2, self.directed)).sum(-1).clamp(max=1)
        itself = torch.eye(N, device=edges.device).expand(B, N, N)[..., None]
        transitions = torch.einsum("bptk,bijk->bptij", moves, torch.cat([edges, any_edge, itself], -1))
        logits = transitions.logit(_SURE).flatten(0, 1)
        filters = (filters * graph.mask[:, None, None]).flatten(0, 1)
        path = [filters[:, 0]]
        for hop in range(self.length - 1):
            arrived = vrkernels.propagate(path[-1], logits[:, hop : hop + 1], norm="noisy_or")[:, 1]
            path.append(arrived * filters[:, hop + 1])
        if self.length > 2:
            path[-1] = path[-1] * (1 - leaving.reshape(-1, 1) * path[0])
        return torch.stack(path, 1).unflatten(0, (B, self.paths))
