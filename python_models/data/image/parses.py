"""Gives each question a parse: from a file, from spaCy, or by CLEVR's own small grammar."""

import functools
import importlib
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ...core.errors import InputError
from ...core.text import Words
from ...core.trees import Tree
from ..io.text import read_text
from .questions import ImageQuestion
from .scenes import bracket_noun_phrases
from .trees import fit_parse

SPACY = "spacy:"
CLEVR_GRAMMAR = "clevr"
_NOUNS = ("NOUN", "PROPN", "PRON")


def read_records(path: Path) -> list[tuple[int, str, str]]:
    """Each tree's line, the id before it if any, and its text. Indented lines continue an open tree."""
    records: list[tuple[int, str, list[str]]] = []
    depth = 0
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if depth > 0 and (line[:1].isspace() or line.startswith(")")):
            records[-1][2].append(line)
        elif line.strip() and not line.startswith("#"):
            key, bracket, text = line.partition("(")
            records.append((number, key.strip(" \t,;:"), [bracket + text]))
            depth = 0
        depth += line.count("(") - line.count(")")
    return [(number, key, " ".join(lines)) for number, key, lines in records]


def from_file(path: Path, questions: Sequence[ImageQuestion], numbered: bool = False) -> Iterator[Tree]:
    """Joined by id, or else in the questions' order. `numbered` says that an id is a place in that order."""
    records = read_records(path)
    if any(key and text for _, key, text in records):
        by_id = {key: (number, text) for number, key, text in records}
    elif numbered:
        by_id = {str(place): (number, text) for place, (number, _, text) in enumerate(records)}
    else:
        in_order = zip(questions, records, strict=False)
        by_id = {question.id: (number, text) for question, (number, _, text) in in_order}
    for question in questions:
        if question.id not in by_id:
            raise InputError(f"{path} has no parse of question {question.id}")
        number, text = by_id[question.id]
        yield fit_parse(text, question.words, f"{path}: line {number}, question {question.id}")


def bracket_dependencies(document: Any) -> str:
    """A spaCy document's heads as phrases. A noun's own chunk is a phrase within its whole one."""
    spans = []  # first token, last token and label
    for token in document:
        is_noun = token.pos_ in _NOUNS
        spans.append((token.left_edge.i, token.right_edge.i, "NP" if is_noun else "X"))
        if is_noun:
            spans.append((token.left_edge.i, token.i, "NP"))
    opening = [list[tuple[int, str]]() for _ in document]  # the brackets that open at each token
    closing = [0] * len(document)
    for first, last, label in spans:
        if last > first or document[first].dep_ != "compound":  # "fire" in "fire truck" is no phrase
            opening[first].append((last, label))
            closing[last] += 1
    pieces = []
    for token, opened, closed in zip(document, opening, closing, strict=True):
        labels = "".join(f"({label} " for _, label in sorted(opened, reverse=True))  # the widest first
        pieces.append(labels + re.sub(r"[()]", "", token.text) + ")" * closed)
    return f"(ROOT {' '.join(pieces)})"


@functools.cache
def _pipeline(name: str) -> Any:
    try:
        return importlib.import_module("spacy").load(name)
    except ModuleNotFoundError as error:
        raise InputError("spaCy is missing; install the extra: pip install '.[spacy]'") from error
    except OSError as error:
        raise InputError(f"spaCy has no pipeline {name}; run: python -m spacy download {name}") from error


def _by_spacy(name: str, sentences: Iterable[Words]) -> Iterator[str]:
    # A run's configuration names the pipeline, and spaCy would import any package of that name.
    if not re.fullmatch(r"[a-z]{2,3}_(core|dep)_\w+", name):
        raise InputError(f"{name!r} is not the name of a spaCy pipeline, such as en_core_web_sm")
    return map(bracket_dependencies, _pipeline(name).pipe(" ".join(words) + "?" for words in sentences))


def parse(parser: str, questions: Sequence[ImageQuestion]) -> Iterator[Tree]:
    """A tree for each question. `parser` is `clevr` or `spacy:PIPELINE`."""
    sentences = (question.words for question in questions)
    if parser == CLEVR_GRAMMAR:
        texts: Iterable[str] = map(bracket_noun_phrases, sentences)
    elif parser.startswith(SPACY):
        texts = _by_spacy(parser.removeprefix(SPACY), sentences)
    else:
        raise InputError(f"parser must be {CLEVR_GRAMMAR} or {SPACY}PIPELINE, not {parser!r}")
    for question, text in zip(questions, texts, strict=True):
        yield fit_parse(text, question.words, f"question {question.id}")
