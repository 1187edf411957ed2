"""Turns questions into padded tensors, in a model's own numbering."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..data.graph.graphs import GraphQuestions, spread
from ..data.graph.schema import OTHER, Schema
from ..data.text import UNKNOWN


class GraphBatch(NamedTuple):
    """All that a model sees."""

    words: Tensor  # [B, S], padded with zeros
    nodes: Tensor  # [B, N, values], multi-hot
    age: Tensor  # [B, N], in frames before the question's
    positions: Tensor  # [B, N, 2]
    relations: Tensor  # [B, N, N, relations], from and to
    mask: Tensor  # [B, N]
    options: Tensor  # [B, options, values], multi-hot
    option_mask: Tensor  # [B, options]

    def to(self, device: torch.device | str) -> "GraphBatch":
        return GraphBatch(*(tensor.to(device) for tensor in self))


class Targets(NamedTuple):
    answer: Tensor  # [B]: an answer's or an option's number, negative if there is none
    point: Tensor  # [B, 2], NaN unless the answer is a place


def _lookup(theirs: Iterable[str], ours: Sequence[str], otherwise: str | None = None) -> np.ndarray:
    number = {name: index for index, name in enumerate(ours)}
    default = number.get(otherwise, -1) if otherwise else -1
    return np.array([number.get(name, default) for name in theirs], dtype=np.int64)


class Batcher:
    """Words that the model never met become one unknown word; such values and relations vanish."""

    def __init__(self, data: GraphQuestions, schema: Schema) -> None:
        self.data, self.schema, self.width = data, schema, len(schema.values)
        self.word = _lookup(data.words, schema.words, UNKNOWN)
        self.value = _lookup(data.values, schema.values)
        self.relation = _lookup(data.relation_names, schema.relations, OTHER)
        self.answer = np.array(data.answer, dtype=np.int64)
        is_word = (self.answer >= 0) & (data.options == 0)
        self.answer[is_word] = _lookup(data.answers, schema.answers)[self.answer[is_word]]

    def targets(self, index: np.ndarray) -> Targets:
        return Targets(torch.from_numpy(self.answer[index]), torch.from_numpy(self.data.point[index]))

    def with_targets(self, index: np.ndarray) -> tuple[GraphBatch, Targets]:
        return self(index), self.targets(index)

    def __call__(self, index: np.ndarray) -> GraphBatch:
        data, B = self.data, len(index)
        ids, row, place = data.texts.take(data.text[index])
        words = np.zeros((B, data.length[index].max()), np.int64)
        words[row, place] = self.word[ids]

        N = max(1, data.nodes[index].max())
        row, place = spread(data.nodes[index])
        node = data.first_node[index][row] + place
        nodes = self._multi_hot((B, N), row, place, *data.node_values.take(node)[:2])
        age, positions = np.zeros((B, N), np.int64), np.zeros((B, N, 2), np.float32)
        age[row, place] = data.frame[index][row] - data.node_frame[node]
        positions[row, place] = data.position[node]
        mask = np.arange(N) < data.nodes[index, None]

        items, row, _ = data.relations.take(data.scene[index])
        source, target, name = items[0::3], items[1::3], self.relation[items[2::3]]
        seen = (name >= 0) & (np.maximum(source, target) < data.nodes[index][row[::3]])
        relations = np.zeros((B, N, N, len(self.schema.relations)), np.float32)
        relations[row[::3][seen], source[seen], target[seen], name[seen]] = 1

        row, place = spread(data.options[index])
        option_mask = np.arange(data.options[index].max()) < data.options[index, None]
        listed = data.option_words.take(data.first_option[index][row] + place)
        options = self._multi_hot(option_mask.shape, row, place, *listed[:2])
        arrays = words, nodes, age, positions, relations, mask, options, option_mask
        return GraphBatch(*map(torch.from_numpy, arrays))

    def _multi_hot(
        self, shape: tuple[int, ...], row: np.ndarray, place: np.ndarray, ids: np.ndarray, owner: np.ndarray
    ) -> np.ndarray:
        out, column = np.zeros((*shape, self.width), np.float32), self.value[ids]
        owner = owner[column >= 0]
        out[row[owner], place[owner], column[column >= 0]] = 1
        return out
