"""Answers questions about knowledge graphs, or refuses them. `predict` and `evaluate` both come here."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from ....core.answers import Answer, Query
from ....core.errors import InputError, NeverMet
from ....core.family import Trained
from ....core.text import normalize_value, question_words
from ....data.knowledge.graphs import KnowledgeGraph, read_graph
from ....data.knowledge.questions import Question, graph_of_folder
from ....data.knowledge.topics import Reading, doubt_about, read_question
from ....data.vocabulary import never_met
from ...hops.planner import COUNT, NODES
from ...hops.walk import walk
from .doubts import Familiarity
from .graphs import prepared
from .lessons import TRUTHS, as_count
from .routes import Program, Route, programs_of

_MASSES_A_BATCH = 2**20  # walks times nodes


class Verdict(NamedTuple):
    answer: Answer
    reading: Reading
    program: Program | None = None
    nodes: Sequence[int] = ()  # that all its routes reach, best first
    unknown_words: str | None = None  # the cause of a refusal, if it is that


def follow(trained: Trained, graph: KnowledgeGraph, walks: Sequence[tuple[int, Route]]) -> list[Tensor]:
    """The masses of `walk`, for topics whose routes are equally long."""
    moves = torch.zeros(len(walks), len(walks[0][1].moves), len(trained.model.move_names))
    for row, (_, route) in enumerate(walks):
        for hop, weights in enumerate(route.moves):
            moves[row, hop, list(weights)] = torch.tensor(list(weights.values()))
    topics = torch.tensor([topic for topic, _ in walks])
    keeps = torch.tensor([route.keeps for _, route in walks], dtype=torch.float32)
    return walk(prepared(trained, [graph]), *(one.to(trained.device) for one in (topics, moves, keeps)))


def _destinations(
    trained: Trained, walks: Sequence[tuple[KnowledgeGraph, int, Route]]
) -> list[dict[int, float]]:
    """For each walk, the nodes that it ends at, with their mass."""
    alike = defaultdict(list)
    for number, (graph, _, route) in enumerate(walks):
        alike[graph, len(route.moves)].append(number)
    found: list[dict[int, float]] = [{} for _ in walks]
    for (graph, _), numbers in alike.items():
        size = max(1, _MASSES_A_BATCH // len(graph.names))
        for first in range(0, len(numbers), size):
            batch = numbers[first : first + size]
            mass = follow(trained, graph, [walks[number][1:] for number in batch])[-1]
            rows, nodes = mass.nonzero().T
            for row, node, own in zip(rows.tolist(), nodes.tolist(), mass[rows, nodes].tolist(), strict=True):
                found[batch[row]][node] = own
    return found


def _in_all(destinations: Sequence[dict[int, float]], graph: KnowledgeGraph) -> list[int]:
    """The nodes with the most paths to them come first, and of those the best connected."""
    first, last = destinations[0], destinations[-1]
    return sorted(
        first.keys() & last.keys(), key=lambda node: (-first[node] * last[node], -graph.degrees[node], node)
    )


def meaning_of(answer: str, graph: KnowledgeGraph) -> object:
    """The same for two spellings of one node, count or truth."""
    if (truth := TRUTHS.get(normalize_value(answer))) is not None and answer not in graph.number:
        return "truth", truth
    if len(nodes := graph.nodes_named(answer)) == 1:
        return "node", nodes[0]
    return ("text", answer) if (count := as_count(answer)) is None else ("count", count)


def _texts(trained: Trained, question: Question, kind: int, nodes: Sequence[int]) -> list[str]:
    graph = question.graph
    if kind == NODES:
        texts = [graph.names[node] for node in nodes]
    else:
        texts = [str(len(nodes)) if kind == COUNT else trained.saved.truths[bool(nodes)]]
    if not question.options:
        return texts
    offered = {meaning_of(option, graph): option for option in question.options}
    return [offered[meaning] for text in texts if (meaning := meaning_of(text, graph)) in offered]


def _answer(trained: Trained, question: Question, verdict: Verdict, doubts: list[str]) -> Answer:
    assert verdict.program
    texts = _texts(trained, question, verdict.program.kind, verdict.nodes)
    if not texts:
        cause = "none of the options fits" if question.options else "no fact of the graph answers"
        return Answer(None, None, (*doubts, f"{cause} the question"))
    chance = verdict.program.chance * verdict.program.trust
    return Answer(texts[0], chance, tuple(doubts), tuple((text, chance) for text in texts))


def _without_topic(
    reading: Reading, graph: KnowledgeGraph, vocabulary: set[str], suggests: bool
) -> Verdict | None:
    if not (doubt := doubt_about(reading, graph, suggests)):
        return None
    strange = " ".join(word for word in reading.words if word not in vocabulary)
    if suggests and not reading.mentions and (nearest := graph.nearest_names(strange)):
        doubt += f"; the nearest to {strange!r} are {', '.join(map(repr, nearest))}"
    return Verdict(Answer(None, None, (doubt,)), reading)


def judge(
    trained: Trained, questions: Sequence[Question], allows: Sequence[bool], suggests: bool
) -> list[Verdict]:
    """`allows` are the questions' `allow_unknown`. With `suggests`, a refusal lists the nearest names."""
    words = trained.saved.schema.words
    vocabulary = set(words)
    if "familiarity" not in trained.kept:
        trained.kept["familiarity"] = Familiarity(trained)
    readings = [read_question(one.text, one.graph).without_wording(vocabulary) for one in questions]
    programs = programs_of(trained, (reading.outline for reading in readings if reading.topics))
    walks = [
        (one.graph, topic, route)
        for one, reading in zip(questions, readings, strict=True)
        if reading.topics
        for topic, route in zip(reading.topics, programs[reading.outline].routes, strict=True)
    ]
    destinations = iter(_destinations(trained, walks))
    verdicts = []
    for one, reading, is_allowed in zip(questions, readings, allows, strict=True):
        if refusal := _without_topic(reading, one.graph, vocabulary, suggests):
            verdicts.append(refusal)
            continue
        program = programs[reading.outline]
        nodes = _in_all([next(destinations) for _ in reading.topics], one.graph)
        unknown = never_met("question", set(reading.outline) - vocabulary, words)
        doubts = [*filter(None, [unknown or trained.kept["familiarity"].doubt(reading.outline, program)])]
        verdict = Verdict(Answer(None, None, tuple(doubts)), reading, program, nodes, unknown)
        if is_allowed or not doubts:
            verdict = verdict._replace(answer=_answer(trained, one, verdict, doubts))
        verdicts.append(verdict)
    return verdicts


def _graph_of(query: Query) -> KnowledgeGraph:
    source = query.scene if query.scene is not None else query.features
    if isinstance(source, Path) and source.is_dir():
        source = graph_of_folder(source)
    if source is None:
        raise InputError("this model needs a --scene: a file of triples, such as graph.tsv")
    return read_graph(source)


def ask(trained: Trained, queries: Sequence[Query]) -> list[tuple[Question, Verdict]]:
    graphs: dict[object, KnowledgeGraph] = {}
    questions = []
    for query in queries:
        question_words(query.question, "the question")
        key = query.scene if isinstance(query.scene, Path) else id(query.scene)
        if key not in graphs:
            graphs[key] = _graph_of(query)
        questions.append(Question(query.question, graphs[key], options=query.options))
    verdicts = judge(trained, questions, [query.allow_unknown for query in queries], suggests=True)
    for query, verdict in zip(queries, verdicts, strict=True):
        if verdict.unknown_words and not query.allow_unknown:
            raise NeverMet(verdict.unknown_words)
    return list(zip(questions, verdicts, strict=True))


def predict(trained: Trained, queries: Sequence[Query]) -> list[Answer]:
    return [verdict.answer for _, verdict in ask(trained, queries)]
