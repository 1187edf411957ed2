"""`form=steps`: each word is a soft step, chosen from its neighbours alone.

A phrase then means the same wherever it stands. Sentences are taken in order, and each is read from
its last word to its first, so a phrase's anchor must follow it: "the cube left of the ball".
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import vrkernels
from vrkernels.nn.init import Linear
from vrkernels.ops.word_walk import OPERATIONS

from ..data.graph.schema import Schema
from . import sets
from .config import SoftPathConfig
from .graph import Graph, GraphBuilder
from .inputs import GraphBatch
from .journey import Journey, Travel
from .word_tables import GAIN, Filters, WordReader, mismatch, zero_table

SENTENCE_END = ";"
_SKIP, _MOVE, _MERGE, _RECALL = (OPERATIONS.index(name) for name in ("skip", "move", "merge", "recall"))
_OF_A_WORD = len(OPERATIONS) - len(sets.COMBINATIONS)  # the others keep a sentence's result
_LEFT, _RIGHT = 3, 2  # the neighbours that a word sees
_OPENING = 2  # and the words that open its sentence
_SKIP_BIAS = 4.0


class Sentences(NamedTuple):
    """For each place `[B, S]`. The mark that ends a sentence belongs to it, but is none of its words."""

    is_mark: Tensor
    is_word: Tensor
    number: Tensor
    first: Tensor  # the place of the sentence's first word
    last: Tensor  # and of its last


def find_sentences(words: Tensor, mark: int) -> Sentences:
    places = torch.arange(words.shape[1], device=words.device)
    length = (words > 0).sum(1, keepdim=True)
    is_mark = (words == mark) & (places < length - 1)  # a final one ends nothing
    is_word = (words > 0) & ~is_mark
    number = is_mark.cumsum(1) - is_mark.long()
    first = (F.pad(is_mark[:, :-1], (1, 0)) * places).cummax(1).values
    ends = torch.where(is_mark, places, length)
    last = ends.flip(1).cummin(1).values.flip(1) - 1
    return Sentences(is_mark, is_word, number, first, last)


def _take(values: Tensor, places: Tensor) -> Tensor:
    """`values [B, S, D]` at `places [B, S, K]` give `[B, S, K, D]`, with zeros for a place of -1."""
    B, S, D = values.shape
    rows = places + 1 + (S + 1) * torch.arange(B, device=places.device)[:, None, None]
    return F.pad(values, (0, 0, 1, 0)).flatten(0, 1).index_select(0, rows.flatten()).view(*places.shape, D)


def _surroundings(order: Tensor, sentences: Sentences) -> Tensor:
    """For each step, the places of its word among its neighbours, then of its sentence's opening."""
    first, last = sentences.first[..., None], sentences.last[..., None]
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
        self.to_operations = nn.Linear(width, _OF_A_WORD)
        with torch.no_grad():
            self.to_operations.weight.mul_(0.1)
            self.to_operations.bias.zero_()[_SKIP] = _SKIP_BIAS
        self.operations = zero_table(words, _OF_A_WORD)
        self.relations = zero_table(words, builder.edge_dim)
        self.filters = Filters(schema, builder.node_dim)
        self.gate_attention = nn.Linear(width, len(gates), bias=False)
        self.gates = nn.ModuleDict({name: nn.Linear(width, len(choices)) for name, choices in gates.items()})

    def tables(self) -> list[nn.Module]:
        return [self.operations, self.relations, self.filters]

    def forward(self, batch: GraphBatch, graph: Graph) -> Travel:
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
        operations, penalty = self._choose_operations(read, for_operations, sentences)
        operations = torch.cat([operations, keeping * sentences.is_mark[..., None]], -1)
        # "as" alone could not say which attribute is the same, so a move asks its two neighbours too.
        named = _take(self.relations(words), around[..., _LEFT - 1 : _LEFT + 2]).sum(2)
        relations = (GAIN * named).float().softmax(-1)
        lacking = mismatch(batch)
        lacking = None if lacking is None else _take(lacking, order[..., None])[:, :, 0]
        filters = self.filters(read, graph.nodes, lacking).float().sigmoid()
        filters = filters.masked_fill(sentences.is_mark[..., None], 1)

        with torch.autocast(words.device.type, enabled=False):  # probabilities need float32
            states = vrkernels.word_walk(
                operations, relations, filters, graph.edges.float(), mask=graph.mask, step_mask=words > 0
            )
        current_and_held = states[:, :, :2].transpose(1, 2)
        return Travel(
            Journey(current_and_held, None, {}, relations[:, None], operations, order),
            question,
            penalty,
            gate_logits=gate_logits,
            expected_moves=(operations[..., _MOVE] + operations[..., _MERGE]).sum(1).mean(),
        )

    def _choose_operations(self, words: Tensor, context: Tensor, sentences: Sentences) -> tuple[Tensor, Tensor]:
        """Each word's mixture `[B, S, 5]`, and the mixtures' cross-entropy to uniform."""
        # With the words on the last axis, the softmax over a handful of operations is vectorised.
        logits = (self.to_operations(context) + GAIN * self.operations(words)).float().mT.contiguous()
        surprise = -logits[:, :_RECALL].log_softmax(1).mean(1)
        penalty = ((surprise * sentences.is_word).sum(1) / sentences.is_word.sum(1)).mean()
        is_recall = torch.arange(_OF_A_WORD, device=words.device)[:, None] == _RECALL
        logits = logits.masked_fill((sentences.number == 0)[:, None] & is_recall, -torch.inf)
        return (logits.softmax(1) * sentences.is_word[:, None]).mT, penalty

    def _set_gates(self, states: Tensor, sentences: Sentences) -> tuple[Tensor, dict[str, Tensor], Tensor]:
        """The question's vector, the last sentence's gates, and at each mark its own sentence's set gate."""
        attention = self.gate_attention(states).float().mT  # [B, gates, S]
        lowest = torch.finfo(attention.dtype).min
        in_last = sentences.is_word & (sentences.number == sentences.number[:, -1:])
        pooled = attention.masked_fill(~in_last[:, None], lowest).softmax(-1).to(states.dtype) @ states
        logits = {name: gate(pooled[:, row]) for row, (name, gate) in enumerate(self.gates.items())}

        together = (sentences.number[:, :, None] == sentences.number[:, None]) & sentences.is_word[:, None]
        weights = attention[:, list(self.gates).index("set"), None].masked_fill(~together, lowest).softmax(-1)
        keeping = (weights.to(states.dtype) @ self.gates["set"](states)).float().softmax(-1)
        return pooled[:, 0], logits, keeping
