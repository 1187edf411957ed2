"""`form=steps`: each word is a soft step, chosen from its neighbours alone.

A phrase then means the same wherever it stands. Sentences are taken in order, and each is read from
its last word to its first, so a phrase's anchor must follow it: "the cube left of the ball".

A sentence is about one set or two. The graph is walked for each reading: once without a "hold", and
once with exactly one, at a word that the sentence chooses. The gates then choose between the answers.
Were holding each word's own choice, shortcuts that need no second set would be found first, and stay.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import vrkernels
from vrkernels.nn.init import Linear

from ..data.graph.schema import Schema
from . import sets
from .config import SoftPathConfig
from .graph import Graph, GraphBuilder
from .inputs import GraphBatch
from .journey import Endings, Journey, Travel
from .word_tables import GAIN, Filters, WordReader, mismatch, zero_table

SENTENCE_END = ";"
_CHOICES = ("skip", "move", "merge", "recall")  # of each word
_SKIP, _MOVE, _MERGE, _RECALL = range(len(_CHOICES))
# What a word sees: its neighbours, and the words that open its sentence.
_LEFT = 3
_RIGHT = 2
_OPENING = 2
_SKIP_BIAS = 4.0


class Sentences(NamedTuple):
    """For each place `[B, S]`. The mark that ends a sentence belongs to it, but is none of its words."""

    is_mark: Tensor
    is_word: Tensor
    number: Tensor
    first: Tensor  # the place of the sentence's first word
    last: Tensor  # and of its last
    in_last: Tensor  # whether it is a word of the last sentence
    fellows: Tensor  # [B, S, S]: the words of its sentence


def find_sentences(words: Tensor, mark: int) -> Sentences:
    places = torch.arange(words.shape[1], device=words.device)
    length = (words > 0).sum(1, keepdim=True)
    is_mark = (words == mark) & (places < length - 1)  # a final one ends nothing
    is_word = (words > 0) & ~is_mark
    number = is_mark.cumsum(1) - is_mark.long()
    first = (F.pad(is_mark[:, :-1], (1, 0)) * places).cummax(1).values
    ends = torch.where(is_mark, places, length)
    last = ends.flip(1).cummin(1).values.flip(1) - 1
    fellows = (number[:, :, None] == number[:, None]) & is_word[:, None]
    return Sentences(is_mark, is_word, number, first, last, fellows[:, -1], fellows)


def _softmax_among(logits: Tensor, allowed: Tensor) -> Tensor:
    return logits.masked_fill(~allowed, torch.finfo(logits.dtype).min).softmax(-1)


def _operations(choices: Tensor, hold: Tensor, keeping: Tensor) -> Tensor:
    """`[B, S, 8]`, as `word_walk` takes them. The hold displaces its word's own choice."""
    before, after = (choices * (1 - hold[..., None])).split(2, -1)
    return torch.cat([before, hold[..., None], after, keeping], -1)


def _take(values: Tensor, places: Tensor) -> Tensor:
    """`values [B, S, D]` at `places [B, S, K]` give `[B, S, K, D]`, with zeros for a place of -1."""
    B, S, D = values.shape
    rows = places + 1 + (S + 1) * torch.arange(B, device=places.device)[:, None, None]
    return F.pad(values, (0, 0, 1, 0)).flatten(0, 1).index_select(0, rows.flatten()).view(*places.shape, D)


def _surroundings(order: Tensor, sentences: Sentences) -> Tensor:
    """For each step, the places of its word among its neighbours, then of its sentence's opening."""
    first = sentences.first[..., None]
    last = sentences.last[..., None]
    near = order[..., None] + torch.arange(-_LEFT, _RIGHT + 1, device=order.device)
    places = torch.cat([near, first + torch.arange(_OPENING, device=order.device)], -1)
    return places.masked_fill((places < first) | (places > last), -1)


class WordSteps(nn.Module):
    def __init__(
        self, config: SoftPathConfig, schema: Schema, builder: GraphBuilder, gates: dict[str, list[str]]
    ) -> None:
        super().__init__()
        words = len(schema.words)
        width = 2 * config.guide_dim
        self.mark = schema.words.index(SENTENCE_END) if SENTENCE_END in schema.words else -1
        self.reader = WordReader(schema, config.word_dim)
        # One half of the context chooses operations, and the other sets the gates.
        self.context = Linear((_LEFT + 1 + _RIGHT + _OPENING) * config.word_dim, 2 * width)
        self.to_operations = nn.Linear(width, len(_CHOICES) + 1)  # the last is the claim to the hold
        with torch.no_grad():
            self.to_operations.weight.mul_(0.1)
            self.to_operations.bias.zero_()[_SKIP] = _SKIP_BIAS
        self.operations = zero_table(words, len(_CHOICES) + 1)
        self.relations = zero_table(words, builder.edge_dim)
        self.filters = Filters(schema, builder.node_dim)
        self.comparisons = [row for row, head in enumerate(gates["head"]) if head in sets.COMPARISONS]
        self.gate_attention = nn.Linear(width, len(gates), bias=False)
        self.gates = nn.ModuleDict({name: nn.Linear(width, len(choices)) for name, choices in gates.items()})

    def tables(self) -> list[nn.Module]:
        return [self.operations, self.relations, self.filters]

    def forward(self, batch: GraphBatch, graph: Graph, may_merge: bool = True) -> Travel:
        words = self.reader.words(batch)
        sentences = find_sentences(words, self.mark)
        # Reversing each sentence moves no word out of it, so `sentences` also describes the steps.
        places = torch.arange(words.shape[1], device=words.device)
        order = torch.where(sentences.is_word, sentences.first + sentences.last - places, places)
        around = _surroundings(order, sentences)
        context = self.context(_take(self.reader(batch), around).flatten(2)).relu()
        for_operations, for_gates = context.chunk(2, -1)
        question, gate_logits, keeping = self._set_gates(for_gates, sentences)

        read = words.gather(1, order)
        logits = (self.to_operations(for_operations) + GAIN * self.operations(read)).float()
        choices, penalty = _choose(logits[..., :-1], sentences, may_merge)
        # A word that describes things cannot also divide the sentence.
        claims = logits[..., -1] + self.filters.log_least_passing(read).detach()
        hold = _softmax_among(claims[:, None], sentences.fellows).diagonal(0, 1, 2) * sentences.is_word
        # An earlier sentence holds as far as its own set gate asks for two sets.
        earlier_hold = hold * (1 - keeping[..., 0]) * ~sentences.in_last
        keeping = keeping * sentences.is_mark[..., None]
        holds = earlier_hold, earlier_hold + hold * sentences.in_last
        readings = [_operations(choices, holding, keeping) for holding in holds]

        # "as" alone could not say which attribute is the same, so a move asks its two neighbours too.
        named = _take(self.relations(words), around[..., _LEFT - 1 : _LEFT + 2]).sum(2)
        relations = (GAIN * named).float().softmax(-1)
        lacking = mismatch(batch)
        lacking = None if lacking is None else _take(lacking, order[..., None])[:, :, 0]
        filters = self.filters(read, graph.nodes, lacking).float().sigmoid()
        filters = filters.masked_fill(sentences.is_mark[..., None], 1)

        with torch.autocast(words.device.type, enabled=False):  # probabilities need float32
            walk = relations, filters, graph.edges.float()
            one, two = (vrkernels.word_walk(r, *walk, mask=graph.mask, step_mask=words > 0) for r in readings)
        current, *combined = sets.combine(two[:, -1, 0], two[:, -1, 1]).unbind(1)
        set_gate = gate_logits["set"].float().softmax(-1)
        endings = Endings(torch.stack([current, one[:, -1, 0], *combined], 1), F.pad(set_gate, (1, 1)))

        of_two = self._chance_of_two_sets(gate_logits["head"], set_gate)
        # Claims learn to say whether a hold is needed at all. Otherwise nothing would lower them in a
        # sentence about one set, and such a word could take the hold where it meets "or" for the first time.
        claimed = claims.masked_fill(~sentences.in_last, -torch.inf).logsumexp(1)
        false_claims = F.binary_cross_entropy_with_logits(claimed, of_two.detach())
        effort = ((choices[..., _MOVE] + choices[..., _MERGE]).sum(1) + of_two).mean() + false_claims

        share = of_two[:, None, None]
        paths = one[:, :, :2].lerp(two[:, :, :2], share[..., None]).transpose(1, 2)
        journey = Journey(paths, None, {}, relations[:, None], readings[0].lerp(readings[1], share), order)
        return Travel(journey, question, penalty, None, gate_logits, effort, endings)

    def _chance_of_two_sets(self, head_logits: Tensor, set_gate: Tensor) -> Tensor:
        heads = head_logits.float().softmax(-1)
        compares = sum(heads[:, row] for row in self.comparisons)
        return 1 - (1 - compares) * set_gate[:, 0]

    def _set_gates(self, states: Tensor, sentences: Sentences) -> tuple[Tensor, dict[str, Tensor], Tensor]:
        """The question's vector, the last sentence's gates, and at each place its sentence's set gate."""
        attention = self.gate_attention(states).float().mT  # [B, gates, S]
        pooled = _softmax_among(attention, sentences.in_last[:, None]).to(states.dtype) @ states
        logits = {name: gate(pooled[:, row]) for row, (name, gate) in enumerate(self.gates.items())}
        weights = _softmax_among(attention[:, list(self.gates).index("set"), None], sentences.fellows)
        keeping = (weights.to(states.dtype) @ self.gates["set"](states)).float().softmax(-1)
        return pooled[:, 0], logits, keeping


def _choose(logits: Tensor, sentences: Sentences, may_merge: bool) -> tuple[Tensor, Tensor]:
    """Each word's mixture `[B, S, _CHOICES]`, and the mixtures' cross-entropy to uniform."""
    logits = logits.mT.contiguous()  # with the words on the last axis, the softmax is vectorised
    surprise = -logits[:, :_RECALL].log_softmax(1).mean(1)
    penalty = ((surprise * sentences.is_word).sum(1) / sentences.is_word.sum(1)).mean()
    choice = torch.arange(len(_CHOICES), device=logits.device)[:, None]
    barred = (sentences.number == 0)[:, None] & (choice == _RECALL)
    logits = logits.masked_fill(barred if may_merge else barred | (choice == _MERGE), -torch.inf)
    return (logits.softmax(1) * sentences.is_word[:, None]).mT, penalty
