"""CLEVR, CLEVR-Humans and GQA, as questions about images."""

import re
from collections.abc import Iterator
from pathlib import Path

from ...core.text import benchmark_words, normalize, treebank_words
from ..graph import clevr, gqa
from ..io.files import find_file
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
            spaced_start = int(found[1])
            spaced_end = int(found[2]) if found[2] else spaced_start + 1
            start = len(treebank_words(" ".join(spaced[:spaced_start])))
            end = len(treebank_words(" ".join(spaced[:spaced_end])))
            if start < end:
                yield Mention(start, end, tuple(str(objects).split(",")))


def _gqa_groups(record: gqa.QuestionRecord) -> tuple[str, ...]:
    """Those that GQA's own scorer reports."""
    types = record.types
    if types.structural == "all":  # the record has no types
        return ("all",)
    return types.structural, f"about {types.semantic}", "open" if types.structural == "query" else "binary"


def read_gqa_file(path: Path, balanced_only: bool = False) -> Iterator[ImageQuestion]:
    """The questions, with the words that GQA's annotations tie to objects."""
    for key, record in gqa.read_records(path, balanced_only):
        yield ImageQuestion(
            id=key,
            image=str(record.image_id),
            words=benchmark_words(record.question, f"{path}: question {key}"),
            answer=None if record.answer is None else normalize(record.answer),
            groups=_gqa_groups(record),
            mentions=tuple(_mentions(record)),
        )


def read_gqa(folder: Path, split: str) -> list[ImageQuestion]:
    """The official metrics count the balanced questions; the server wants all of a submission."""
    return list(read_gqa_file(gqa.find_questions(folder, split), balanced_only=split != "submission"))
