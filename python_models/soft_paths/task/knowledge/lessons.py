"""Training: the questions that can teach, their batches, and the loss."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ....core.errors import InputError, tell
from ....core.family import Batches, Stage, Trained
from ....core.text import Words, normalize_value
from ....data.knowledge.graphs import KnowledgeGraph, in_one_spelling
from ....data.knowledge.questions import Question, Split, training_readings
from ....data.knowledge.topics import doubt_about
from ....data.vocabulary import WordNumbers
from ...answers import count_of
from ...hops import fit
from ...hops.knowledge import Intent
from ..batches import LARGE_GRAPH
from ..schemas import check_relation_count
from .graphs import prepared
from .wording import RelationNames, views_of

TRUTHS = {"yes": 1, "true": 1, "no": 0, "false": 0}
_LARGEST_DOUBTFUL = 99  # a larger number that names a node, such as a year, is not tried as a count
_MOST_LEFT_OUT = 0.5


class Lesson(NamedTuple):
    outline: Words
    graph: KnowledgeGraph
    topics: tuple[int, ...]
    nodes: list[int]
    number: int  # as a count, or -1
    truth: int  # or -1


class Lessons(NamedTuple):
    split: Split
    usable: list[Lesson]
    relations: list[str]

    def fingerprint(self) -> dict[str, str]:
        return self.split.fingerprint()


class Part(NamedTuple):
    """Questions with the same number of topics, which walk one graph. It holds only the graphs' numbers."""

    graphs: list[int]
    walks: Tensor  # [B, topics]: their rows in the batch's words
    topics: Tensor  # [B, topics]
    targets: fit.Targets
    has_counts: bool


def as_count(answer: str) -> int | None:
    answer = normalize_value(answer)
    return int(answer) if answer.isdecimal() and len(answer) < 10 else count_of(answer)


def count_and_truth(question: Question) -> tuple[int, int]:
    if len(question.answers) > 1:
        return -1, -1
    count = as_count(question.answers[0])
    if count is None or (count > _LARGEST_DOUBTFUL and question.answer_nodes):
        count = -1
    return count, TRUTHS.get(normalize_value(question.answers[0]), -1)


def lessons_of(split: Split) -> Lessons:
    """Leaves out the questions whose topic or answer is not in the graph, and says so."""
    spelled = {name for graph in {one.graph for one in split.questions} for name in graph.relations}
    relations = sorted(set(in_one_spelling(spelled)))
    check_relation_count(len(relations))
    names = RelationNames(relations)
    usable = []
    problems: list[str] = []
    for one, reading in zip(split.questions, training_readings(split.questions), strict=True):
        outline = names.joined(reading.outline)
        lesson = Lesson(outline, one.graph, reading.topics, one.answer_nodes, *count_and_truth(one))
        if doubt := doubt_about(reading, one.graph, suggests=not problems):
            problems.append(f"{one.where}: {doubt}")
        elif not lesson.nodes and lesson.number < 0 and lesson.truth < 0:
            problems.append(f"{one.where}: the answer {one.answers[0]!r} is no one node, count, yes or no")
        else:
            usable.append(lesson)
    if problems:
        summary = f"{len(problems):,} of the {len(split.questions):,} questions cannot be trained on"
        if len(problems) > _MOST_LEFT_OUT * len(split.questions):
            raise InputError(f"{summary}; the first is {problems[0]}")
        tell(f"{summary}, and are left out; the first is {problems[0]}.")
    return Lessons(split, usable, relations)


def _part(lessons: Sequence[Lesson], first_walk: int, numbers: dict[KnowledgeGraph, int]) -> Part:
    graphs = list(dict.fromkeys(one.graph for one in lessons))
    first_node = dict(zip(graphs, np.cumsum([0, *(len(graph.names) for graph in graphs)]), strict=False))
    topics = torch.from_numpy(np.array([np.add(one.topics, first_node[one.graph]) for one in lessons]))
    nodes = np.full((len(lessons), max(1, *(len(one.nodes) for one in lessons))), -1)
    for row, one in zip(nodes, lessons, strict=True):
        row[: len(one.nodes)] = np.add(one.nodes, first_node[one.graph])
    counts, truths = torch.tensor([(one.number, one.truth) for one in lessons]).T
    walks = first_walk + torch.arange(topics.numel()).view_as(topics)
    targets = fit.Targets(torch.from_numpy(nodes), counts, truths)
    return Part([numbers[graph] for graph in graphs], walks, topics, targets, bool((counts >= 0).any()))


class _Batcher:
    def __init__(self, lessons: list[Lesson], words: Sequence[str]) -> None:
        self.lessons = lessons
        self.word_numbers = WordNumbers(words)
        graphs = dict.fromkeys(one.graph for one in lessons)
        self.graph_numbers = {graph: number for number, graph in enumerate(graphs)}

    def __call__(self, index: np.ndarray) -> tuple[Tensor, list[Part]]:
        alike = defaultdict(list)
        for one in (self.lessons[row] for row in index.tolist()):
            alike[one.graph if len(one.graph.names) > LARGE_GRAPH else None, len(one.topics)].append(one)
        views: list[Words] = []
        parts = []
        for lessons in alike.values():
            parts.append(_part(lessons, len(views), self.graph_numbers))
            views += [view for one in lessons for view in views_of(one.outline)]
        return self.word_numbers(views).ids, parts


def batches(trained: Trained, data: Lessons, pad_to: int) -> Batches:
    batcher = _Batcher(data.usable, trained.saved.schema.words)
    trained.kept["training graphs"] = list(batcher.graph_numbers)
    return Batches(batcher, np.array([len(one.outline) for one in data.usable]))


def loss(trained: Trained, model: nn.Module, batch: tuple[Tensor, list[Part]], stage: Stage) -> Tensor:
    words, parts = batch
    intents = model(words)
    losses = []
    for part in parts:
        graph = prepared(trained, [trained.kept["training graphs"][number] for number in part.graphs])
        intent = Intent(*(field[part.walks.flatten()] for field in intents))
        masses = fit.from_topics(graph, part.topics.flatten(), intent)
        if part.topics.shape[1] == 1:
            reached = fit.from_one_topic(masses, intent, part.targets.nodes, part.has_counts)
        else:
            reached = fit.from_two_topics(graph, masses, intent, part.targets.nodes, part.has_counts)
        losses.append(fit.losses(reached, part.targets, intent, stage.progress))
    return torch.cat(losses).mean()
