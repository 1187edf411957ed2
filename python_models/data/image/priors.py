"""GAP's attention priors: how much each word and each region matters to a question."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from ...core.errors import InputError
from ...core.trees import Span, Tree
from ..graph import gqa
from ..io.files import decode, read_json_lines
from .questions import ImageQuestion
from .regions import RegionSource, overlaps
from .scenes import described_objects

FORMAT_VERSION = 1
_Scores = list[Annotated[float, msgspec.Meta(ge=0, le=1e30)]]
_LEAST_OVERLAP = 0.3  # of a region with an annotated box


class Prior(NamedTuple):
    """Each sums to one, or is all zero where nothing was grounded."""

    words: np.ndarray
    objects: np.ndarray


class Grounding(msgspec.Struct, omit_defaults=True):
    """One referring expression's scores (Eqs. 7.12 and 7.13), which need not sum to one."""

    span: Span
    objects: _Scores
    words: _Scores | None = None  # of those in its span; by default they are equal


class PriorRecord(msgspec.Struct):
    """One line of a file of priors: a question's id, and its grounded expressions."""

    id: str | int
    expressions: list[Grounding]
    format_version: int = FORMAT_VERSION


def pool(groundings: Iterable[Grounding], words: int, regions: int) -> Prior:
    """Eqs. 7.14 and 7.15, over the expressions that were found in the image."""
    prior = Prior(np.zeros(words, np.float32), np.zeros(regions, np.float32))
    found = 0
    for grounding in groundings:
        start, end = grounding.span
        if not 0 <= start < end <= words:
            raise ValueError(f"the span {list(grounding.span)} is not within its {words} words")
        word_scores = np.ones(end - start) if grounding.words is None else np.array(grounding.words)
        if len(word_scores) != end - start or len(grounding.objects) != regions:
            raise ValueError(
                f"a prior scores {len(word_scores)} words and {len(grounding.objects)} regions, "
                f"but there are {end - start} and {regions}"
            )
        if sum(grounding.objects) and word_scores.sum():
            prior.words[start:end] += word_scores / word_scores.sum()
            prior.objects[:] += np.divide(grounding.objects, sum(grounding.objects))
            found += 1
    return Prior(prior.words / max(1, found), prior.objects / max(1, found))


def from_file(
    path: Path, questions: Sequence[ImageQuestion], regions: RegionSource, may_lack_all: bool = False
) -> Iterator[Prior]:
    """A question that the file leaves out gets no prior. Unless allowed, it may not leave out all."""
    asked = {question.id: question for question in questions}
    found = {}
    if len(asked) < len(questions):
        shared = next(question.id for question in questions if asked[question.id] is not question)
        raise InputError(f"{path} cannot be joined to the questions, as several have the id {shared}")
    counts = {image: regions(image).real for image in {question.image for question in questions}}
    for where, record in read_json_lines(path, PriorRecord):
        if record.format_version != FORMAT_VERSION:
            raise InputError(f"{where} has format version {record.format_version}, not {FORMAT_VERSION}")
        if question := asked.get(str(record.id)):
            try:
                found[question.id] = pool(record.expressions, len(question.words), counts[question.image])
            except ValueError as error:
                raise InputError(f"{where}, question {question.id}: {error}") from error
    if not found and not may_lack_all:
        raise InputError(f"{path} has none of the questions' ids, such as {questions[0].id}")
    return (
        found.get(question.id) or pool([], len(question.words), counts[question.image])
        for question in questions
    )


def from_scenes(
    questions: Sequence[ImageQuestion], trees: Sequence[Tree], scenes: RegionSource
) -> Iterator[Prior]:
    """A noun phrase points at the scene's objects that have all of its attributes."""
    for question, tree in zip(questions, trees, strict=True):
        regions = scenes(question.image)
        groundings = (
            Grounding(span, described_objects(question.words[slice(*span)], regions).tolist())
            for span in tree.expressions
        )
        yield pool(groundings, len(question.words), regions.real)


def from_gqa(scene_graphs: Path, questions: Sequence[ImageQuestion], source: RegionSource) -> Iterator[Prior]:
    """An annotated word's objects are boxes in the scene graph; regions score by their overlap."""
    graphs = gqa.read_keyed(scene_graphs)
    priors = {}
    by_image = sorted(enumerate(questions), key=lambda item: item[1].image)
    for image, members in itertools.groupby(by_image, key=lambda item: item[1].image):
        if image not in graphs:
            raise InputError(f"{scene_graphs} has no image {image}")
        graph = decode(graphs[image], gqa.SceneRecord, f"{scene_graphs}: image {image}")
        regions = source(image)
        corners = [(box.x, box.y, box.x + box.w, box.y + box.h) for box in graph.objects.values()]
        annotated = np.reshape(corners, (-1, 4)) / ([graph.width, graph.height] * 2)
        shared = overlaps(annotated, regions.boxes[: regions.real])
        scores = dict(zip(graph.objects, shared * (shared >= _LEAST_OVERLAP), strict=True))
        for number, question in members:
            groundings = (
                Grounding((mention.start, mention.end), np.max(known, 0).tolist())
                for mention in question.mentions
                if (known := [scores[key] for key in mention.objects if key in scores])
            )
            priors[number] = pool(groundings, len(question.words), regions.real)
    return (priors[number] for number in range(len(questions)))
