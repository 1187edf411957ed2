"""`form=steps`: each word is a soft step, chosen from its neighbours alone.

A phrase then means the same wherever it stands. Sentences are taken in order, and each is read from
its last word to its first, so a phrase's anchor must follow it: "the cube left of the ball".

Any word may move and filter. The other operations happen once in a sentence, at the word that claims
them most, and the graph is walked once for each way to read the last sentence:

    one       a single set
    both      a hold, and then what is in both sets
    either    a hold, and then a merge, after which the remaining words filter the union
    compare   a hold, and then the two sets side by side

The gates choose among the readings' answers. Were holding and merging each word's own choice, training
would first find shortcuts that need neither, and keep them.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import vrkernels
from vrkernels.nn.init import Linear

from .. import sets
from ..graph import Graph, GraphBuilder
from ..inputs import GraphBatch
from ..journey import Endings, Journey, Travel
from ..schema import Schema
from ..word_tables import GAIN, Filters, WordReader, mismatch, zero_table
from .config import StepsConfig
from .sentences import SENTENCE_END, Sentences, find_sentences

_CLAIMS = ("hold for both", "hold for either", "hold to compare", "merge", "recall")
_COMBINING = slice(0, 2)  # the claims that also set the set gate
_HOLDS = slice(0, 3)
_MERGE = 3
_RECALL = 4
_STRONGEST_CLAIM = 30.0  # as a logit, whose exponential float32 can still sum and divide
_LEAST_TOTAL = 1e-30  # of the claims, in a sentence without words
_DESCRIBES = math.log(0.5)  # a word that lets some value pass less well than this is a description
_ONE_SIDED_PENALTY = 10.0  # relative to that on commitment
_SECOND_SET_EFFORT = 0.1  # relative to a move's
# What a word sees: its neighbours, and the words that open its sentence.
_LEFT = 2
_RIGHT = 3
_OPENING = 2
# The logits before training. Few words move, and a sentence's claims sum to about one.
_MOVE_BIAS = -4.0
_CLAIM_BIAS = -2.5


def _take(values: Tensor, places: Tensor) -> Tensor:
    """`values [B, S, D]` at `places [B, S, K]` give `[B, S, K, D]`, with zeros for a place of -1."""
    B, S, D = values.shape
    rows = places + 1 + (S + 1) * torch.arange(B, device=places.device)[:, None, None]
    return F.pad(values, (0, 0, 1, 0)).flatten(0, 1).index_select(0, rows.flatten()).view(*places.shape, D)


def _surroundings(order: Tensor, sentences: Sentences) -> Tensor:
    """For each step, the places of its word among its neighbours, then of its sentence's opening."""
    near = order[..., None] + torch.arange(-_LEFT, _RIGHT + 1, device=order.device)
    opening = sentences.first[..., None] + torch.arange(_OPENING, device=order.device)
    return sentences.within(torch.cat([near, opening], -1))


def _readings(moves: Tensor, shares: Tensor, set_gate: Tensor, sentences: Sentences) -> Tensor:
    """The operations `[4, B, S, 8]` of one, both, either and compare, as `word_walk` takes them.

    Args:
        moves: `[B, S]`, each step's chance to move.
        shares: `[B, _CLAIMS, S]`, each step's share of its sentence's claims.
        set_gate: `[B, 3, S]`, that of each step's sentence.
    """
    # An earlier sentence has a single reading, which holds as far as its set gate asks for two sets.
    earlier_hold = (shares[:, _COMBINING] * set_gate[:, 1:]).sum(1)
    last_holds = F.pad(shares[:, _HOLDS], (0, 0, 1, 0)).transpose(0, 1)
    hold = torch.where(sentences.in_last, last_holds, earlier_hold)
    may_merge = F.pad(sentences.in_last[None], (0, 0, 0, 0, 2, 1))
    # Each operation takes its part of what the ones before it have left.
    rest = sentences.is_word * (1 - hold)
    merge = rest * shares[:, _MERGE] * may_merge
    rest = rest - merge
    recall = rest * (shares[:, _RECALL] * ~sentences.in_first)
    rest = rest - recall
    move = rest * moves
    keeping = (set_gate * sentences.is_mark[:, None]).transpose(0, 1)[:, None].expand(-1, *hold.shape)
    return torch.stack([rest - move, move, hold, merge, recall, *keeping], -1)


def _commitment(move_logits: Tensor, log_shares: Tensor, sentences: Sentences) -> Tensor:
    """How far each word's move, and each sentence's shares, are from uniform: their cross-entropy to it."""
    of_moves = move_logits / 2 - F.logsigmoid(move_logits)
    each = (of_moves / 2 - log_shares.mean(1)) * sentences.is_word
    return (each.sum(1) / sentences.is_word.sum(1)).mean()


def _one_sided_holds(shares: Tensor, describes: Tensor, sentences: Sentences) -> Tensor:
    """The expected holds with no description on one side.

    Such a hold compares a set with all the nodes, which always gives the same answer. That is a
    better guess than a hold that is half learned, and would take its place for good.
    """
    descriptions = sentences.fellows & describes[:, None]
    divides = descriptions.tril(-1).any(-1) & descriptions.triu(1).any(-1)
    return (shares[:, _HOLDS].sum(1) * ~divides).sum(1).mean()


def _endings(walks: list[Tensor], set_gate: Tensor) -> Endings:
    """`walks` are each reading's states."""
    (one, _), both, either, compared = (states[:, -1, :2].unbind(1) for states in walks)
    # Whatever the merge has left in `held` belongs to the union too.
    found = [compared[0], one, both[0] * both[1], sets.union(*either), compared[1]]
    return Endings(torch.stack(found, 1), F.pad(set_gate, (1, 1)))


class WordSteps(nn.Module):
    def __init__(
        self, config: StepsConfig, schema: Schema, builder: GraphBuilder, gates: dict[str, list[str]]
    ) -> None:
        super().__init__()
        words = len(schema.words)
        width = 2 * config.guide_dim
        self.mark = schema.words.index(SENTENCE_END) if SENTENCE_END in schema.words else -1
        self.word_dropout = config.word_dropout
        self.reader = WordReader(schema, config.word_dim)
        self.context = Linear((_LEFT + 1 + _RIGHT + _OPENING) * config.word_dim, width)
        self.to_operations = nn.Linear(width, 1 + len(_CLAIMS))  # the move, then the claims
        with torch.no_grad():
            self.to_operations.weight.mul_(0.1)
            self.to_operations.bias.fill_(_CLAIM_BIAS)[0] = _MOVE_BIAS
        self.operations = zero_table(words, 1 + len(_CLAIMS))
        self.relations = zero_table(words, builder.edge_dim)
        self.filters = Filters(schema, builder.node_dim)
        self.comparisons = [row for row, head in enumerate(gates["head"]) if head in sets.COMPARISONS]
        self.voted_gates = {name: choices for name, choices in gates.items() if name != "set"}
        self.to_votes = nn.Linear(width, sum(map(len, self.voted_gates.values())))

    def tables(self) -> list[nn.Module]:
        return [self.operations, self.relations, self.filters]

    def forward(self, batch: GraphBatch, graph: Graph) -> Travel:
        words = self.reader.words(batch)
        sentences = find_sentences(words, self.mark)
        order = sentences.reading_order()
        read = words.gather(1, order)
        around = _surroundings(order, sentences)
        seen = self._without_some_neighbours(around, order)
        context = self.context(_take(self.reader(batch), seen).flatten(2)).relu()
        # With the steps on the last axis, what follows is vectorised.
        logits = (self.to_operations(context) + GAIN * self.operations(read)).float().mT.contiguous()
        move_logits = logits[:, 0]
        gate_logits = self._count_votes(context, sentences)
        # "as" alone could not say which attribute is the same, so a move asks its two neighbours too.
        named = _take(self.relations(words), around[..., _LEFT - 1 : _LEFT + 2]).sum(2)
        relations = (GAIN * named).float().softmax(-1)
        filters = self._filters(batch, graph, read, order).masked_fill(sentences.is_mark[..., None], 1)
        log_passing = self.filters.log_least_passing(read).detach()

        with torch.autocast(words.device.type, enabled=False):  # probabilities need float32
            moves = move_logits.sigmoid() * sentences.is_word
            # A word that describes things is less likely to do anything else.
            claims = (logits[:, 1:] + log_passing[:, None]).clamp(-_STRONGEST_CLAIM, _STRONGEST_CLAIM)
            log_totals = (sentences.totals(claims.exp()) + _LEAST_TOTAL).log()
            log_shares = (claims - log_totals).masked_fill(~sentences.is_word[:, None], 0)
            shares = log_shares.exp() * sentences.is_word[:, None]
            # A single set is what remains when no word claims a second, so no word can outvote "or".
            set_logits = F.pad(log_totals[:, _COMBINING], (0, 0, 1, 0))
            set_gates = set_logits.softmax(1)
            readings = _readings(moves, shares, set_gates, sentences)
            walk = relations, filters, graph.edges.float()
            walks = [vrkernels.word_walk(r, *walk, mask=graph.mask, step_mask=words > 0) for r in readings]

        gate_logits["set"] = set_logits[..., -1]  # padding counts as part of the last sentence
        set_gate = set_gates[..., -1]
        paths, operations = self._likeliest(walks, readings, gate_logits)
        in_last = sentences.in_last.to(context.dtype)
        one_sided = _one_sided_holds(shares, log_passing < _DESCRIBES, sentences)
        return Travel(
            Journey(paths, None, {}, relations[:, None], operations, order),
            question=((in_last / in_last.sum(1, keepdim=True))[:, None] @ context)[:, 0],
            penalty=_commitment(move_logits, log_shares, sentences) + _ONE_SIDED_PENALTY * one_sided,
            gate_logits=gate_logits,
            effort=(moves.sum(1) + _SECOND_SET_EFFORT * (1 - set_gate[:, 0])).mean(),
            endings=_endings(walks, set_gate),
        )

    def _without_some_neighbours(self, around: Tensor, order: Tensor) -> Tensor:
        """Training hides some, so that a word still does its work among neighbours that it never had."""
        if not self.training or not self.word_dropout:
            return around
        is_neighbour = around != order[..., None]
        is_drawn = torch.rand(around.shape, device=around.device) < self.word_dropout
        return around.masked_fill(is_neighbour & is_drawn, -1)

    def _count_votes(self, context: Tensor, sentences: Sentences) -> dict[str, Tensor]:
        """A choice of the head or the attribute is as strong as its best evidence in the last sentence."""
        votes = self.to_votes(context).float().mT.masked_fill(~sentences.in_last[:, None], -torch.inf)
        logits = votes.logsumexp(-1).split([*map(len, self.voted_gates.values())], -1)
        return dict(zip(self.voted_gates, logits, strict=True))

    def _filters(self, batch: GraphBatch, graph: Graph, read: Tensor, order: Tensor) -> Tensor:
        lacking = mismatch(batch)
        lacking = None if lacking is None else _take(lacking, order[..., None])[:, :, 0]
        return self.filters(read, graph.nodes, lacking).float().sigmoid()

    @torch.no_grad()
    def _likeliest(
        self, walks: list[Tensor], readings: Tensor, gate_logits: dict[str, Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Of the reading that the gates favour: the two sets `[B, 2, S + 1, N]`, and the operations."""
        head = gate_logits["head"].argmax(-1)
        reading = gate_logits["set"].argmax(-1)
        for row in self.comparisons:
            reading = reading.masked_fill(head == row, len(walks) - 1)
        rows = torch.arange(len(reading), device=reading.device)
        return torch.stack(walks)[reading, rows, :, :2].transpose(1, 2), readings[reading, rows]
