"""Questions about scene graphs: what readers produce, and its compact form in memory."""

import bisect
import math
from array import array
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ...errors import InputError
from ..text import MAX_WORDS, Numbering, tokenize

MAX_NODES = 1024
Point = tuple[float, float]


class Node(NamedTuple):
    values: Sequence[str]  # each as "attribute=value"
    position: Point  # x rightwards, y downwards
    frame: int = 0


class Scene(NamedTuple):
    name: str
    nodes: Sequence[Node]  # in order of frame
    relations: Sequence[tuple[int, int, str]] = ()  # from, to, name


class Question(NamedTuple):
    text: str
    answer: str | Point | None = None  # a word, a place to point at, or not known
    group: str = "all"  # for reports only; no model sees it
    frame: int = 0  # nodes of later frames are hidden
    options: Sequence[str] = ()  # for multiple choice, where the answer is one of them
    kind: str = ""  # a finer group, for the majority baseline


Example = tuple[Scene, Sequence[Question]]


class Ragged:
    """Rows of integers, stored end to end."""

    def __init__(self) -> None:
        self._items, self._ends = array("i"), array("q", [0])

    def append(self, row: Iterable[int]) -> None:
        self._items.extend(row)
        self._ends.append(len(self._items))

    def __len__(self) -> int:
        return len(self._ends) - 1

    @property
    def items(self) -> np.ndarray:
        return np.asarray(self._items)

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self._ends)

    def take(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows' items, each with the place of its row in `rows` and its own in the row."""
        ends = np.asarray(self._ends)
        owner, place = spread(ends[rows + 1] - ends[rows])
        return self.items[ends[rows][owner] + place], owner, place


def spread(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[2, 3] gives [0, 0, 1, 1, 1] and [0, 1, 0, 1, 2]."""
    owner = np.repeat(np.arange(len(lengths)), lengths)
    return owner, np.arange(len(owner)) - (np.cumsum(lengths) - lengths)[owner]


class GraphQuestions:
    """One split. Strings are numbered as met; `Batcher` translates them for a model."""

    NO_ANSWER, POINTS = -1, -2

    def __init__(self, examples: Iterable[Example]) -> None:
        self.words, self.values, self.relation_names = Numbering(), Numbering(), Numbering()
        self.answers, self.groups, self.kinds = Numbering(), Numbering(), Numbering()
        self.node_values, self.relations = Ragged(), Ragged()  # a row for each node, and scene
        self.texts, self.option_words = Ragged(), Ragged()  # a row for each text, and option
        positions, frames, points, table = array("f"), array("i"), array("f"), array("i")
        for scene, questions in examples:
            first_node, node_frames = len(frames), [node.frame for node in scene.nodes]
            self._add_scene(scene)
            positions.extend([axis for node in scene.nodes for axis in node.position])
            frames.extend(node_frames)
            previous = None
            for question in questions:
                if question.text != previous:
                    self._add_text(scene, previous := question.text)
                nodes = bisect.bisect_right(node_frames, question.frame)
                table.extend((len(self.relations) - 1, first_node, nodes, question.frame))
                table.extend((len(self.texts) - 1, self._answer(question), self.groups[question.group]))
                table.extend((len(self.option_words), len(question.options)))
                table.append(self.kinds[question.kind or question.group])
                points.extend(question.answer if isinstance(question.answer, tuple) else (math.nan,) * 2)
                for option in question.options:
                    self.option_words.append([self.values[f"word={w}"] for w in tokenize(option)])

        self.position, self.node_frame = np.asarray(positions).reshape(-1, 2), np.asarray(frames)
        # One entry for each question:
        self.point = np.asarray(points).reshape(-1, 2)
        columns = np.asarray(table).reshape(-1, 10).T
        self.scene, self.first_node, self.nodes, self.frame, self.text = columns[:5]
        self.answer, self.group, self.first_option, self.options, self.kind = columns[5:]
        self.length = self.texts.lengths[self.text]

    def __len__(self) -> int:
        return len(self.scene)

    def _add_scene(self, scene: Scene) -> None:
        if len(scene.nodes) > MAX_NODES:
            raise InputError(f"{scene.name} has {len(scene.nodes):,} objects; the limit is {MAX_NODES:,}")
        number = self.values.__getitem__
        for node in scene.nodes:
            self.node_values.append(map(number, node.values))
        names = self.relation_names
        self.relations.append([x for i, j, name in scene.relations for x in (i, j, names[name])])

    def _add_text(self, scene: Scene, text: str) -> None:
        words = tokenize(text)
        if not 0 < len(words) <= MAX_WORDS:
            raise InputError(
                f"a question about {scene.name} has {len(words):,} words; it needs 1 to {MAX_WORDS}"
            )
        self.texts.append(map(self.words.__getitem__, words))

    def _answer(self, question: Question) -> int:
        if question.answer is None:
            return self.NO_ANSWER
        if isinstance(question.answer, tuple):
            return self.POINTS
        if question.options:
            return question.options.index(question.answer)
        return self.answers[question.answer]
