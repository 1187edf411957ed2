"""Reads a split of questions about knowledge graphs: one's own tables, or MetaQA's files."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ...core.digests import digest
from ...core.errors import InputError, MissingSplit, tell
from ...core.text import as_written, question_words
from ..io.files import find_files
from ..io.question_tables import find_table, read_questions, refuse_many_repeats, refuse_rows
from ..io.tables import LIST_SEPARATOR
from ..io.text import read_text
from ..io.triples import find_shared_graph
from ..splits import is_kept, require_groups
from .graphs import KnowledgeGraph, loose_words, read_graph, words_of
from .topics import Reading, find_wording, read_question

_METAQA_SPLITS = {"val": "dev"}


class Question(NamedTuple):
    text: str
    graph: KnowledgeGraph
    answers: tuple[str, ...] = ()  # all that are right, as written
    group: str = "all"
    options: tuple[str, ...] = ()
    where: str = ""  # its file and row

    @property
    def answer_nodes(self) -> list[int]:
        named = map(self.graph.nodes_named, self.answers)
        return sorted({nodes[0] for nodes in named if len(nodes) == 1})


@dataclass(eq=False)
class Split:
    questions: list[Question]

    def fingerprint(self) -> dict[str, str]:
        asked = [(one.text, sorted(one.answers), one.group, one.options) for one in self.questions]
        return {"questions": digest(asked), "graphs": digest([one.graph.checksum for one in self.questions])}


def _answers(cell: str, graph: KnowledgeGraph) -> tuple[str, ...]:
    if as_written(cell) in graph.number:  # a name may hold a bar
        return (as_written(cell),)
    parts = cell.split(LIST_SEPARATOR if LIST_SEPARATOR in cell else "|")
    return tuple(dict.fromkeys(filter(None, map(as_written, parts))))


def graph_of_folder(folder: Path) -> Path | None:
    """Its own shared graph. That of MetaQA's `2-hop` or `2-hop/vanilla` lies above it."""
    if own := find_shared_graph(folder):
        return own
    above = folder.resolve().parents[:2] if find_files(folder, r"qa_\w+\.txt") else ()
    return next(filter(None, map(find_shared_graph, above)), None)


def _read_table(path: Path) -> Iterator[Question]:
    rows = read_questions(path)
    shared = None if rows[0].kind else find_shared_graph(path.parent)
    graphs: dict[Path, KnowledgeGraph] = {}
    for row in rows:
        if (source := row.path or shared) is None:
            raise InputError(f"{path} has no column graph, and its folder no graph.tsv")
        if source not in graphs:
            graphs[source] = read_graph(source)
        answers = _answers(row.written_answer, graphs[source])
        yield Question(row.question, graphs[source], answers, row.type, row.options, row.where)


def _read_metaqa(path: Path, graph: KnowledgeGraph) -> Iterator[Question]:
    depths = [part for part in path.resolve().parts[-3:] if re.fullmatch(r"\d-hop", part)]
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if line.strip():
            text, _, cell = line.partition("\t")
            where = f"{path}: line {number}"
            question_words(text, where)
            yield Question(text, graph, _answers(cell, graph), depths[-1] if depths else "all", where=where)


def _read_whole(folder: Path, split: str) -> list[Question]:
    """Empty if the folder lacks the split."""
    if table := find_table(folder, split):
        return list(_read_table(table))
    files = find_files(folder, rf"qa_{re.escape(_METAQA_SPLITS.get(split, split))}\.txt")
    # The published folders also hold the same questions in other words, under `ntm`.
    files = [path for path in files if path.parent.name == "vanilla"] or files
    source = graph_of_folder(folder)
    return [one for path in files for one in _read_metaqa(path, read_graph(source))] if source else []


def training_readings(questions: Sequence[Question]) -> list[Reading]:
    """With no model's words to go by, the questions themselves show which names are only wording."""
    plain = words_of({name for graph in {one.graph for one in questions} for name in graph.relations})
    readings = [read_question(one.text, one.graph).without_wording(plain) for one in questions]
    pairs = zip(readings, questions, strict=True)
    wording = find_wording([(reading, one.graph, one.answer_nodes) for reading, one in pairs])
    return [
        reading._replace(
            mentions=[one for one in reading.mentions if one.is_sure or reading.phrase(one) not in wording]
        )
        for reading in readings
    ]


def _held_out_part(questions: list[Question], split: str) -> list[Question]:
    """A tenth of the topics is val, whatever the seed and the rows' order. Of two, the rarer decides."""
    named = [
        [one.graph.names[node] for node in reading.topics] or [one.text]
        for one, reading in zip(questions, training_readings(questions), strict=True)
    ]
    uses = Counter(name for names in named for name in names)
    keys = [min(names, key=lambda name: (uses[name], name)) for names in named]
    topics = sorted(set(keys), key=lambda name: hashlib.sha256(name.encode()).digest())
    held_out = set(topics[: max(1, round(len(topics) / 10))] if len(topics) > 1 else ())
    part = [one for one, key in zip(questions, keys, strict=True) if (key in held_out) == (split == "val")]
    if split == "val" and part:
        share = f"{len(held_out):,} of the {len(topics):,} topics"
        tell(f"There is no val table, so {share} are held out as val, with {len(part):,} questions.")
    return part


def _refuse_repeats(questions: list[Question], folder: Path, split: str) -> None:
    def key(one: Question) -> object:
        return one.graph.checksum, loose_words(one.text), frozenset(one.answers)

    seen = set(map(key, _read_whole(folder, "train")))
    repeats = sum(key(one) in seen for one in questions)
    refuse_many_repeats(repeats, len(questions), find_table(folder, split) or Path(split), Path("train"))


def load(folder: Path, split: str, groups: Collection[str] = (), fraction: float = 1.0) -> Split:
    """Every question has an answer, or, outside `train` and `val`, none may."""
    has_val = find_table(folder, "val") or find_files(folder, r"qa_dev\.txt")
    holds_out = split in ("train", "val") and not has_val
    questions = _read_whole(folder, "train" if holds_out else split)
    if split in ("train", "val") or any(one.answers for one in questions):
        refuse_rows([f"{one.where} has no answer" for one in questions if not one.answers])
    if holds_out:
        questions = _held_out_part(questions, split)
    elif questions and questions[0].answers and not split.startswith("train"):
        _refuse_repeats(questions, folder, split)
    if split.startswith("train"):
        require_groups(groups, (one.group for one in questions))
    chosen = [one for one in questions if not groups or one.group in groups]
    if not chosen:
        raise MissingSplit(f"{folder} has no questions for the split {split!r}")
    return Split([one for place, one in enumerate(chosen) if is_kept(place, fraction)])
