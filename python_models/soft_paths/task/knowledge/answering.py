"""Answers questions about knowledge graphs, or refuses them. `predict` and `evaluate` both come here."""

from collections.abc import Mapping, Sequence
from itertools import compress
from pathlib import Path
from typing import NamedTuple

from ....core.answers import Answer, Query
from ....core.errors import InputError, NeverMet
from ....core.family import Trained
from ....core.text import normalize_value, question_words
from ....data.knowledge.graphs import KnowledgeGraph, read_graph
from ....data.knowledge.questions import Question, graph_of_folder
from ....data.knowledge.topics import Reading, doubt_about, read_question
from ....data.vocabulary import never_met
from ...hops.knowledge import COUNT, NODES
from ..singles import Description
from ..singles import doubts as doubts_about_singles
from .doubts import Familiarity
from .following import Task, carry_out
from .lessons import TRUTHS, as_count
from .routes import Program, programs_of
from .singles import descriptions


class Verdict(NamedTuple):
    answer: Answer
    reading: Reading
    program: Program | None = None
    nodes: Mapping[int, float] = {}  # see `Outcome`
    unknown_words: str | None = None  # the cause of a refusal, if it is that
    descriptions: Sequence[Description] = ()


def meaning_of(answer: str, graph: KnowledgeGraph) -> object:
    """The same for two spellings of one node, count or truth."""
    if (truth := TRUTHS.get(normalize_value(answer))) is not None and answer not in graph.number:
        return "truth", truth
    if len(nodes := graph.nodes_named(answer)) == 1:
        return "node", nodes[0]
    return ("text", answer) if (count := as_count(answer)) is None else ("count", count)


def _texts(trained: Trained, question: Question, kind: int, nodes: Mapping[int, float]) -> dict[str, float]:
    """Each answer, with its chance if the program is right."""
    graph = question.graph
    if kind == NODES:
        texts = {graph.names[node]: chance for node, chance in nodes.items()}
    elif kind == COUNT:
        texts = {str(len(nodes)): min(nodes.values(), default=1.0)}
    else:
        texts = {trained.saved.truths[bool(nodes)]: max(nodes.values(), default=1.0)}
    if not question.options:
        return texts
    offered = {meaning_of(option, graph): option for option in question.options}
    meanings = ((meaning_of(text, graph), chance) for text, chance in texts.items())
    return {offered[meaning]: chance for meaning, chance in meanings if meaning in offered}


def _answer(trained: Trained, question: Question, verdict: Verdict, doubts: list[str]) -> Answer:
    assert verdict.program
    texts = _texts(trained, question, verdict.program.kind, verdict.nodes)
    if not texts:
        cause = "none of the options fits" if question.options else "no fact of the graph answers"
        return Answer(None, None, (*doubts, f"{cause} the question"))
    sureness = verdict.program.chance * verdict.program.trust
    answers = tuple((text, sureness * min(1.0, chance)) for text, chance in texts.items())
    return Answer(*answers[0], tuple(doubts), answers)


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
    familiarity = trained.kept["familiarity"]
    readings = [
        read_question(one.text, one.graph).without_wording(familiarity.plain_words) for one in questions
    ]
    outlines = [familiarity.names.joined(reading.outline) for reading in readings]
    programs = programs_of(trained, compress(outlines, (reading.topics for reading in readings)))
    asked = [
        (outline, Task(one.graph, reading.topics, programs[outline]))
        for one, reading, outline in zip(questions, readings, outlines, strict=True)
        if reading.topics
    ]
    outcomes = zip(carry_out(trained, [task for _, task in asked]), descriptions(trained, asked), strict=True)
    verdicts = []
    for one, reading, outline, is_allowed in zip(questions, readings, outlines, allows, strict=True):
        if refusal := _without_topic(reading, one.graph, familiarity.plain_words, suggests):
            verdicts.append(refusal)
            continue
        (program, nodes), described = next(outcomes)
        unknown = never_met("question", set(outline) - vocabulary, words)
        doubt = unknown or familiarity.doubt(outline, program, max(nodes.values(), default=1))
        doubts = [doubt] if doubt else [*doubts_about_singles(described, trained.saved.singles)][:1]
        verdict = Verdict(Answer(None, None, tuple(doubts)), reading, program, nodes, unknown, described)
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
