"""What a word means, whatever its context: which nodes it lets pass, and which edges it names."""

import itertools
import re
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..core.family import AxisNames
from ..core.text import NAME, UNKNOWN, tokenize
from .encoders import KnownWordEmbedding
from .inputs import GraphBatch, Wording
from .schema import Schema

GAIN = 3.0  # of the tables, which start at zero and must become decisive within a short training
_PASSES = 4.0  # the logit with which a word lets a node pass, before it has learned anything
_MISMATCH = 10.0  # what a node loses of that, if the word spells a label that it lacks


def zero_table(words: int, width: int) -> nn.Embedding:
    return KnownWordEmbedding(words, width, 0.0)


class WordReader(nn.Module):
    """Embeds words. One that spells a label also gets its attribute's vector, and a name only that."""

    def __init__(self, schema: Schema, width: int) -> None:
        super().__init__()
        self.embedding = KnownWordEmbedding(len(schema.words), width, 1.0)
        self.kinds = nn.Embedding(len(schema.labels) + 1, width, padding_idx=0) if schema.labels else None
        self.name_kind = schema.labels.index(NAME) + 1 if NAME in schema.labels else -1
        self.unknown = schema.words.index(UNKNOWN)

    def words(self, batch: GraphBatch | Wording) -> Tensor:
        """So that no name can come to mean more than its node."""
        if batch.labels is None:
            return batch.words
        return batch.words.masked_fill(batch.labels.kinds == self.name_kind, self.unknown)

    def forward(self, batch: GraphBatch | Wording) -> Tensor:
        vectors = self.embedding(self.words(batch))
        if self.kinds is None or batch.labels is None:
            return vectors
        return vectors + self.kinds(batch.labels.kinds)


class Filters(nn.Module):
    def __init__(self, schema: Schema, node_dim: int) -> None:
        super().__init__()
        self.table = zero_table(len(schema.words), node_dim)

    def forward(self, words: Tensor, nodes: Tensor, mismatch: Tensor | None = None) -> Tensor:
        """The logits `[B, S, N]` with which each word lets each node pass."""
        logits = GAIN * self.table(words) @ nodes.mT + _PASSES
        return logits if mismatch is None else logits - _MISMATCH * mismatch

    def log_least_passing(self, words: Tensor) -> Tensor:
        """`[B, S]`: how well a node with each word's least liked value would pass."""
        return F.logsigmoid(GAIN * self.table(words).amin(-1) + _PASSES)


def mismatch(batch: GraphBatch, attributes: Tensor | None = None) -> Tensor | None:
    """`[B, S, N]`: 1 where a word spells a label that a node lacks.

    `attributes [B, S, A]` say in which of them the word is to be sought, as in "zone 3" and "floor 3".
    """
    if batch.labels is None:
        return None
    matches = batch.labels.matches
    found = (matches if attributes is None else matches * attributes[:, :, None]).amax(-1)
    return (batch.labels.kinds > 0)[..., None] * (1 - found)


def _shares_a_stem(word: str, other: str) -> bool:
    common = len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], zip(word, other, strict=False))))
    return word == other or common >= max(3, min(len(word), len(other)) - 2, max(len(word), len(other)) - 4)


def relation_hints(schema: Schema) -> Tensor:
    """`[words, relations]`: where a word looks like a part of a relation's name, as "feed" and "feeds".

    A word that fits several relations shares its hint among them.
    """
    words = schema.words
    hints = torch.zeros(len(words), len(schema.relations))
    for column, relation in enumerate(schema.relations):
        parts = tokenize(relation.replace("_", " "), schema.exact_words)
        hints[:, column] = torch.tensor([any(_shares_a_stem(word, part) for part in parts) for word in words])
    return F.normalize(hints, p=1, dim=1)


def short_name(relation: str) -> str:
    """As one word, and without a namespace: `place_of_birth` for `/people/person/place_of_birth`."""
    last = re.split(r"__|[./#:]", relation.strip("_./#:"))[-1]
    return "_".join(word.casefold() for word in tokenize(last.replace("_", " "), exact=True))


def spelled_relations(schema: Schema) -> Tensor:
    """`[words, relations]`: 1 where a word is a relation's `short_name`."""
    names = [short_name(relation) for relation in schema.relations]
    return torch.tensor([[word == name for name in names] for word in schema.words]).float()


def table_labels(schema: Schema, node_names: Sequence[str], relations: Sequence[str]) -> AxisNames:
    """For a guide with a `reader`, `filters`, and a table of the `relations` that each word names."""
    return {
        "guide.reader.kinds.weight": {0: ["<plain>", *schema.labels]},
        "guide.relations.weight": {0: schema.words, 1: relations},
        "guide.filters.table.weight": {0: schema.words, 1: node_names},
    }
