"""CLEVR, CLEVR-Humans and GQA, as questions about images."""

import re
from collections.abc import Iterator
from pathlib import Path

from ..graph import clevr, gqa
from ..io.files import find_file
from ..text import benchmark_words, normalize, treebank_words
from .questions import ImageQuestion, Mention

HUMANS = "humans-"  # before a split's name


def read_clevr_file(path: Path) -> Iterator[ImageQuestion]:
    """A question's id is its place in the file."""
    for number, (image, asked) in enumerate(clevr.read_questions(path)):
        words = benchmark_words(asked.text, f"{path}: question {number}")
        answer = asked.answer if isinstance(asked.answer, str) else None
        yield ImageQuestion(str(number), str(image), words, answer, (asked.group,), kind=asked.kind)


def read_clevr(folder: Path, split: str) -> list[ImageQuestion]:
    """A split of CLEVR, or of CLEVR-Humans if its name begins with `humans-`."""
    humans = split.startswith(HUMANS)
    name = f"CLEVR-{split.capitalize()}.json" if humans else f"CLEVR_{split}_questions.json"
    return list(read_clevr_file(find_file(folder, re.escape(name), name)))


def _mentions(record: gqa.QuestionRecord) -> Iterator[Mention]:
    """GQA counts words between spaces, where ours also split off commas and clitics."""
    spaced = record.question.split()
    for place, objects in record.annotations.question.items():
        if found := re.fullmatch(r"(\d{1,4})(?::(\d{1,4}))?", place):
            ends = int(found[1]), int(found[2] or int(found[1]) + 1)
            start, end = (len(treebank_words(" ".join(spaced[:index]))) for index in ends)
            if start < end:
                yield Mention(start, end, tuple(str(objects).split(",")))


def read_gqa_file(path: Path, balanced_only: bool = False) -> Iterator[ImageQuestion]:
    """Each question is in the groups that GQA's own scorer reports."""
    for key, record in gqa.read_records(path, balanced_only):
        words = benchmark_words(record.question, f"{path}: question {key}")
        kind = record.types
        groups = kind.structural, f"about {kind.semantic}", "open" if kind.structural == "query" else "binary"
        answer = None if record.answer is None else normalize(record.answer)
        named = groups[: 1 if kind.structural == "all" else None]
        yield ImageQuestion(key, str(record.image_id), words, answer, named, mentions=(*_mentions(record),))


def read_gqa(folder: Path, split: str) -> list[ImageQuestion]:
    """The official metrics count the balanced questions; the server wants all of a submission."""
    return list(read_gqa_file(gqa.find_questions(folder, split), balanced_only=split != "submission"))
