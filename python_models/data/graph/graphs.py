"""Questions about scene graphs: what readers produce, and its compact form in memory."""

import bisect
import math
from array import array
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...core.digests import digest
from ...core.errors import InputError
from ...core.text import MAX_WORDS, NAME, Numbering, as_written, normalize_value, tokenize

MAX_NODES = 1024
GENERATED = "everyday"  # the group of the questions that are added to a dataset's own
_LARGEST_COORDINATE = 1e9
Point = tuple[float, float]
Box = tuple[float, float, float, float]  # left, top, right and bottom, in pixels


class Node(NamedTuple):
    values: Sequence[str]  # each as "attribute=value"
    position: Point  # x rightwards, y downwards
    frame: int = 0
    box: Box = (0, 0, 0, 0)  # in the scene's image


class Scene(NamedTuple):
    name: str
    nodes: Sequence[Node]  # in order of frame
    relations: Sequence[tuple[int, int, str]] = ()  # from, to, name
    image: str = ""  # its file's name
    spellings: Mapping[str, str] = {}  # how the user wrote each label, alone and as "attribute=label"
    listed_relations: Sequence[str] = ()  # those that its file gives, even if no pair has them

    def label_of(self, written: str) -> str:
        """A name or value is in lower case, unless the graph has two that this would merge."""
        return exact if (exact := as_written(written)) in self.spellings else normalize_value(written)


class Question(NamedTuple):
    text: str
    answer: str | list[str] | Point | None = None  # a word, several, a place to point at, or not known
    group: str = "all"  # for reports only; no model sees it
    frame: int = 0  # nodes of later frames are hidden
    options: Sequence[str] = ()  # for multiple choice among phrases, which the model reads
    kind: str = ""  # a finer group, for the majority baseline
    candidates: Sequence[str] = ()  # for multiple choice among answers that the model could give anyway
    id: str = ""  # its place in one's own table; it is no part of the content

    @property
    def answers(self) -> list[str]:
        """All the right words."""
        if isinstance(self.answer, list):
            return self.answer
        return [self.answer] if isinstance(self.answer, str) else []


Example = tuple[Scene, Sequence[Question]]


def check_size(name: str, nodes: int) -> None:
    if nodes > MAX_NODES:
        raise InputError(f"{name} has {nodes:,} objects; the limit is {MAX_NODES:,}")


def check_coordinates(name: str, coordinates: Iterable[float]) -> None:
    for number in coordinates:
        if not abs(number) < _LARGEST_COORDINATE:
            raise InputError(f"{name}: a scene's coordinates must be finite and below 1e9, not {number}")


class Ragged:
    """Rows of integers, stored end to end."""

    def __init__(self) -> None:
        self._items = array("i")
        self._ends = array("q", [0])

    def append(self, row: Iterable[int]) -> None:
        self._items.extend(row)
        self._ends.append(len(self._items))

    def __len__(self) -> int:
        return len(self._ends) - 1

    def between(self, first: int, end: int) -> list[int]:
        """The items of the rows from `first` up to `end`."""
        return self._items[self._ends[first] : self._ends[end]].tolist()

    def row(self, number: int) -> list[int]:
        return self.between(number, number + 1)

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
    """One split. Strings are numbered as met; `Batcher` translates them for a model.

    Args:
        keep: whether to keep the `examples` themselves, which answering and the matching of names need.
        exact_words: see `tokenize`.
    """

    NO_ANSWER = -1
    POINTS = -2
    folder: Path | None = None  # that it was read from
    has_several = False  # whether some question has several right answers

    def __init__(self, examples: Iterable[Example], keep: bool = False, exact_words: bool = False) -> None:
        self.examples = list(examples) if keep else []
        self.exact_words = exact_words
        self.written: list[tuple[Scene, str]] = []  # for each text, if the examples are kept
        self.words = Numbering()
        self.values = Numbering()
        self.relation_names = Numbering()
        self.answers = Numbering()
        self.groups = Numbering()
        self.kinds = Numbering()
        self.node_values = Ragged()  # a row for each node
        self.relations = Ragged()  # for each scene
        self.texts = Ragged()  # for each text
        self.option_words = Ragged()  # for each option
        self.candidates = Ragged()  # for each question, numbered as answers
        self.all_answers = Ragged()  # the same, if the examples are kept
        self.images: list[str] = []  # for each scene
        self._digests = {"questions": "", "graphs": ""}
        places = array("f")
        frames = array("i")
        points = array("f")
        table = array("i")
        for scene, questions in self.examples or examples:
            first_node = len(frames)
            node_frames = [node.frame for node in scene.nodes]
            self._add_scene(scene)
            self._add_to_digests(scene, questions)
            places.extend([number for node in scene.nodes for number in (*node.position, *node.box)])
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
                self.candidates.append(map(self.answers.__getitem__, question.candidates))
                if keep:
                    self.all_answers.append(map(self.answers.__getitem__, question.answers))
                    self.has_several |= len(question.answers) > 1
                for option in question.options:
                    self.option_words.append([self.values[f"word={w}"] for w in tokenize(option)])

        # One entry for each node:
        self.position, self.box = np.split(np.asarray(places).reshape(-1, 6), [2], axis=1)
        self.node_frame = np.asarray(frames)
        # One entry for each question:
        self.point = np.asarray(points).reshape(-1, 2)
        columns = np.asarray(table).reshape(-1, 10).T
        self.scene, self.first_node, self.nodes, self.frame, self.text = columns[:5]
        self.answer, self.group, self.first_option, self.options, self.kind = columns[5:]
        self.length = self.texts.lengths[self.text]

    def __len__(self) -> int:
        return len(self.scene)

    @property
    def has_names(self) -> bool:
        """Whether these are one's own graphs, whose nodes are named."""
        return any(value.startswith(f"{NAME}=") for value in self.values)

    def fingerprint(self) -> dict[str, str]:
        """Checksums of the content, which a moved or saved-again copy shares."""
        return dict(self._digests)

    def _add_to_digests(self, scene: Scene, questions: Sequence[Question]) -> None:
        given = [question[:-1] for question in questions if question.group != GENERATED]
        self._digests["questions"] = digest(self._digests["questions"], given)
        self._digests["graphs"] = digest(self._digests["graphs"], scene.nodes, sorted(scene.relations))

    def _add_scene(self, scene: Scene) -> None:
        if not scene.spellings:  # one's own graphs have a limit only in some models
            check_size(scene.name, len(scene.nodes))
        number = self.values.__getitem__
        for node in scene.nodes:
            self.node_values.append(map(number, node.values))
        names = self.relation_names
        self.relations.append([x for i, j, name in scene.relations for x in (i, j, names[name])])
        self.images.append(scene.image)

    def _add_text(self, scene: Scene, text: str) -> None:
        words = tokenize(text, self.exact_words)
        if not 0 < len(words) <= MAX_WORDS:
            raise InputError(
                f"a question about {scene.name} has {len(words):,} words; it needs 1 to {MAX_WORDS}"
            )
        self.texts.append(map(self.words.__getitem__, words))
        if self.examples:
            self.written.append((scene, text))

    def _answer(self, question: Question) -> int:
        if question.answer is None:
            return self.NO_ANSWER
        if isinstance(question.answer, tuple):
            return self.POINTS
        if question.options:
            return question.options.index(question.answer)
        return self.answers[question.answers[0]]
