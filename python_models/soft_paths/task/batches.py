"""Turns questions into padded tensors, in a model's own numbering."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...core.text import UNKNOWN, Numbering
from ...core.tokens import rounded_up
from ...data.graph.graphs import GraphQuestions, Ragged, check_size, spread
from ..answers import MORE, Targets
from ..inputs import Alike, GraphBatch, Labels, Pictures
from ..schema import OTHER, Schema
from .mentions import Mentions

SMALL_GRAPH = 32  # nodes, up to which padding costs little
LARGE_GRAPH = 500  # nodes, above which a graph is walked on its own, by all its questions at once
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
        sparse: for a `definite` model, which needs no pairs of nodes, and takes graphs of any size.

    Attributes:
        answer_names: what each answer's number stands for. In one's own graphs, any label has one.
        class_names: the model's words, and then a name in brackets for each attribute of labels.
    """

    def __init__(
        self,
        data: GraphQuestions,
        schema: Schema,
        pad_to: int = 1,
        read_picture: PictureReader | None = None,
        sparse: bool = False,
    ) -> None:
        for scene, _ in () if sparse else data.examples:
            check_size(scene.name, len(scene.nodes))
        self.sparse = sparse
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
        several = self._answers(self.data.all_answers, index) if self.data.has_several else None
        return Targets(
            torch.from_numpy(self.answer[index]), torch.from_numpy(self.data.point[index]), several
        )

    def with_targets(self, index: np.ndarray) -> tuple[GraphBatch, Targets]:
        return self(index), self.targets(index)

    def in_parts(self, index: np.ndarray) -> list[tuple[GraphBatch, Targets]]:
        """Each with graphs of similar size, so that a large one pads no small ones."""
        scale = np.ceil(np.log2(self.data.nodes[index].clip(min=SMALL_GRAPH)))
        part = np.where(self.data.nodes[index] > LARGE_GRAPH, -self.data.scene[index], scale)
        return [self.with_targets(index[part == own]) for own in np.unique(part)]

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
        edges = self._edge_lists(index, N) if self.mentions else None
        return GraphBatch._make([*map(torch.from_numpy, arrays), labels, pictures, edges])

    def candidates(self, index: np.ndarray) -> Tensor:
        """`[B, most]`: the answers among which each question chooses, padded with -1."""
        return self._answers(self.data.candidates, index)

    def _answers(self, lists: Ragged, index: np.ndarray) -> Tensor:
        ids, row, place = lists.take(index)
        numbers = np.full((len(index), self._padded(place.max(initial=-1) + 1)), -1)
        numbers[row, place] = self.answer_number[ids]
        return torch.from_numpy(numbers)

    def _padded(self, length: int) -> int:
        return rounded_up(int(length), self.pad_to)

    def _edges(self, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Those that the model knows and the question sees: each one's row, and its from, to and relation."""
        items, row, _ = self.data.relations.take(self.data.scene[index])
        row = row[::3]
        edges = items.reshape(-1, 3).astype(np.int64)
        edges[:, 2] = self.relation[edges[:, 2]]
        seen = (edges[:, 2] >= 0) & (edges[:, :2].max(1) < self.data.nodes[index][row])
        return row[seen], edges[seen]

    def _relations(self, index: np.ndarray, N: int) -> np.ndarray:
        if self.sparse:
            return np.zeros((len(index), 0, 0, len(self.schema.relations)), np.float32)
        row, edges = self._edges(index)
        relations = np.zeros((len(index), N, N, len(self.schema.relations)), np.float32)
        relations[row, edges[:, 0], edges[:, 1], edges[:, 2]] = 1
        return relations

    def _edge_lists(self, index: np.ndarray, N: int) -> Tensor:
        """Questions about one large graph share its list."""
        if N > LARGE_GRAPH and not np.ptp(self.data.scene[index]):
            index = index[:1]
        row, edges = self._edges(index)
        counts = np.bincount(row, minlength=len(index))
        lists = np.full((len(index), self._padded(max(1, counts.max())), 3), (0, 0, -1))
        lists[spread(counts)] = edges
        return torch.from_numpy(lists)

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

        is_spelled = np.zeros((B, len(mentions.label_names) + 1), bool)  # the last is for a plain word's -1
        is_spelled[np.arange(B)[:, None], spelled] = True
        item = np.flatnonzero(is_spelled[row, label])
        which, word = np.nonzero(spelled[row[item]] == label[item, None])
        item = item[which]
        alike = None
        if self.sparse and N > SMALL_GRAPH:
            is_unique = np.zeros(len(nodes.number), bool)
            is_unique[owner[item[self.value[values[item]] < 0]]] = True
            alike = self._alike(nodes, is_unique, (B, N))
            place = alike.classes.numpy()[row, place]
        matches = np.zeros((B, S, alike.samples.shape[1] if alike else N, A), np.float32)
        matches[row[item], word, place[item], attribute[item]] = 1
        return Labels(torch.from_numpy(answers), torch.from_numpy(kinds), torch.from_numpy(matches), alike)

    @functools.cached_property
    def _looks(self) -> np.ndarray:
        """For each node of the data, a number that it shares with those that have the same features."""
        known = self.value >= 0
        looks = Numbering()
        rows = map(self.data.node_values.row, range(len(self.data.node_values)))
        return np.array([looks[str([value for value in row if known[value]])] for row in rows])

    def _alike(self, nodes: _Nodes, is_unique: np.ndarray, shape: tuple[int, int]) -> Alike:
        """A node `is_unique` if the question spells a label of it that is no feature, such as its name."""
        total = len(self._looks)
        look = np.where(is_unique, total + nodes.place, self._looks[nodes.number])
        _, first, number = np.unique(nodes.row * 2 * total + look, return_index=True, return_inverse=True)
        counts = np.bincount(nodes.row[first], minlength=shape[0])
        row, rank = spread(counts)
        classes = np.zeros(shape, np.int64)
        classes[nodes.row, nodes.place] = rank[number]
        samples = np.zeros((shape[0], self._padded(max(1, counts.max()))), np.int64)
        samples[row, rank] = nodes.place[first]
        return Alike(torch.from_numpy(classes), torch.from_numpy(samples))

    def _pictures(self, read: PictureReader, index: np.ndarray, nodes: _Nodes, N: int) -> Pictures:
        pixels, sizes = zip(*map(read, self.data.scene[index].tolist()), strict=True)
        boxes = np.zeros((len(index), N, 4), np.float32)
        boxes[nodes.row, nodes.place] = self.data.box[nodes.number] / np.tile(sizes, 2)[nodes.row]
        return Pictures(torch.from_numpy(np.stack(pixels)), torch.from_numpy(boxes))
