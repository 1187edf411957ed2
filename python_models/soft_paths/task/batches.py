"""Turns questions into padded tensors, in a model's own numbering."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...core.text import UNKNOWN, Numbering
from ...core.tokens import rounded_up
from ...data.graph.graphs import GraphQuestions, spread
from ..answers import MORE, Targets
from ..inputs import GraphBatch, Labels, Pictures
from ..schema import OTHER, Schema
from .mentions import Mentions

SMALL_GRAPH = 32  # nodes, up to which padding costs little
PictureReader = Callable[[int], tuple[np.ndarray, tuple[int, int]]]  # a scene's pixels, and their former size


class _Nodes(NamedTuple):
    """Each real node of a batch."""

    row: np.ndarray
    place: np.ndarray
    number: np.ndarray  # in the data


def _lookup(theirs: Iterable[str], ours: Sequence[str], otherwise: str | None = None) -> np.ndarray:
    number = {name: index for index, name in enumerate(ours)}
    default = number.get(otherwise, -1) if otherwise else -1
    return np.array([number.get(name, default) for name in theirs], dtype=np.int64)


class Batcher:
    """Words that the model never met become one unknown word; such values and relations vanish.

    Args:
        pad_to: lengths are rounded up to a multiple of it.
        read_picture: for a model that looks at images.

    Attributes:
        answer_names: what each answer's number stands for. In one's own graphs, any label has one.
        class_names: the model's words, and then a name in brackets for each attribute of labels.
    """

    def __init__(
        self, data: GraphQuestions, schema: Schema, pad_to: int = 1, read_picture: PictureReader | None = None
    ) -> None:
        self.data = data
        self.schema = schema
        self.pad_to = pad_to
        self.read_picture = read_picture
        self.width = len(schema.values)
        self.word = _lookup((schema.synonyms.get(word, word) for word in data.words), schema.words, UNKNOWN)
        self.class_names = [*schema.words, *(f"[{'_'.join(name.split())}]" for name in schema.labels)]
        self.value = _lookup(data.values, schema.values)
        self.relation = _lookup(data.relation_names, schema.relations, OTHER)
        self.mentions = Mentions(data, schema) if schema.labels else None

        names = Numbering({name: number for number, name in enumerate([*schema.answers, MORE])})
        if self.mentions:
            self.answer_of_label = np.array([names[label] for label in self.mentions.label_names], np.int64)
        self.answer_number = np.array([names[answer] for answer in data.answers], np.int64)
        self.answer_names = list(names)
        self.answer = np.array(data.answer, dtype=np.int64)
        is_word = (self.answer >= 0) & (data.options == 0)
        self.answer[is_word] = self.answer_number[self.answer[is_word]]

    def targets(self, index: np.ndarray) -> Targets:
        return Targets(torch.from_numpy(self.answer[index]), torch.from_numpy(self.data.point[index]))

    def with_targets(self, index: np.ndarray) -> tuple[GraphBatch, Targets]:
        return self(index), self.targets(index)

    def in_parts(self, index: np.ndarray) -> list[tuple[GraphBatch, Targets]]:
        """Each with graphs of similar size, so that a large one pads no small ones."""
        scale = np.ceil(np.log2(self.data.nodes[index].clip(min=SMALL_GRAPH)))
        return [self.with_targets(index[scale == own]) for own in np.unique(scale)]

    def __call__(self, index: np.ndarray) -> GraphBatch:
        data = self.data
        B = len(index)
        S = self._padded(data.length[index].max())
        N = self._padded(max(1, data.nodes[index].max()))
        ids, row, place = data.texts.take(data.text[index])
        words = np.zeros((B, S), np.int64)
        words[row, place] = self.word[ids]

        row, place = spread(data.nodes[index])
        real = _Nodes(row, place, data.first_node[index][row] + place)
        nodes = self._multi_hot((B, N), row, place, *data.node_values.take(real.number)[:2])
        age = np.zeros((B, N), np.int64)
        age[row, place] = data.frame[index][row] - data.node_frame[real.number]
        positions = np.zeros((B, N, 2), np.float32)
        positions[row, place] = data.position[real.number]
        mask = np.arange(N) < data.nodes[index, None]

        labels = self._labels(self.mentions, index, real, S, N) if self.mentions else None
        pictures = self._pictures(self.read_picture, index, real, N) if self.read_picture else None
        arrays = words, nodes, age, positions, self._relations(index, N), mask, *self._options(index)
        return GraphBatch._make([*map(torch.from_numpy, arrays), labels, pictures])

    def candidates(self, index: np.ndarray) -> Tensor:
        """`[B, most]`: the answers among which each question chooses, padded with -1."""
        ids, row, place = self.data.candidates.take(index)
        numbers = np.full((len(index), place.max(initial=-1) + 1), -1)
        numbers[row, place] = self.answer_number[ids]
        return torch.from_numpy(numbers)

    def _padded(self, length: int) -> int:
        return rounded_up(int(length), self.pad_to)

    def _relations(self, index: np.ndarray, N: int) -> np.ndarray:
        items, row, _ = self.data.relations.take(self.data.scene[index])
        row = row[::3]
        source = items[0::3]
        target = items[1::3]
        name = self.relation[items[2::3]]
        seen = (name >= 0) & (np.maximum(source, target) < self.data.nodes[index][row])
        relations = np.zeros((len(index), N, N, len(self.schema.relations)), np.float32)
        relations[row[seen], source[seen], target[seen], name[seen]] = 1
        return relations

    def _options(self, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        counts = self.data.options[index]
        row, place = spread(counts)
        mask = np.arange(self._padded(counts.max())) < counts[:, None]
        ids, owner, _ = self.data.option_words.take(self.data.first_option[index][row] + place)
        return self._multi_hot(mask.shape, row, place, ids, owner), mask

    def _multi_hot(
        self, shape: tuple[int, ...], row: np.ndarray, place: np.ndarray, ids: np.ndarray, owner: np.ndarray
    ) -> np.ndarray:
        out = np.zeros((*shape, self.width), np.float32)
        column = self.value[ids]
        owner = owner[column >= 0]
        out[row[owner], place[owner], column[column >= 0]] = 1
        return out

    def _labels(self, mentions: Mentions, index: np.ndarray, nodes: _Nodes, S: int, N: int) -> Labels:
        B = len(index)
        A = len(self.schema.labels)
        texts = self.data.text[index]
        spelled_labels, row, place = mentions.label.take(texts)
        spelled = np.full((B, S), -1)
        spelled[row, place] = spelled_labels
        kinds = np.zeros((B, S), np.int64)
        kinds[row, place] = mentions.attribute.take(texts)[0] + 1

        values, owner, _ = self.data.node_values.take(nodes.number)
        known = mentions.attribute_of_value[values] >= 0
        values = values[known]
        owner = owner[known]
        row = nodes.row[owner]
        place = nodes.place[owner]
        label = mentions.label_of_value[values]
        attribute = mentions.attribute_of_value[values]
        # A list's values follow each other, and each gets a place of its own.
        starts = np.flatnonzero(np.diff(owner * A + attribute, prepend=-1))
        _, rank = spread(np.diff(starts, append=len(owner)))
        answers = np.full((B, N, A, rank.max(initial=0) + 1), -1)
        answers[row, place, attribute, rank] = self.answer_of_label[label]
        matches = np.zeros((B, S, N, A), np.float32)
        item, word = np.nonzero(spelled[row] == label[:, None])
        matches[row[item], word, place[item], attribute[item]] = 1
        return Labels(*map(torch.from_numpy, (answers, kinds, matches)))

    def _pictures(self, read: PictureReader, index: np.ndarray, nodes: _Nodes, N: int) -> Pictures:
        pixels, sizes = zip(*map(read, self.data.scene[index].tolist()), strict=True)
        boxes = np.zeros((len(index), N, 4), np.float32)
        boxes[nodes.row, nodes.place] = self.data.box[nodes.number] / np.tile(sizes, 2)[nodes.row]
        return Pictures(torch.from_numpy(np.stack(pixels)), torch.from_numpy(boxes))
