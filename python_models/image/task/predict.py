"""Answers typed questions about images or scenes, and explains an answer."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from accelerate.utils import send_to_device

from ...core import answers as queries
from ...core.answers import Explanation, Query
from ...core.errors import InputError, warn
from ...core.text import Words
from ...data.image import parses
from ...data.image.datasets import ImageSplit
from ...data.image.questions import ImageQuestion
from ...data.image.regions import Regions
from ...data.image.scenes import SceneObjects
from ...data.image.trees import Tree, fit_parse
from ...features.sentences import Wording, read_wording
from ...training.task import require_finite
from ..model import ImageOutput
from .batches import ImageBatcher

if TYPE_CHECKING:
    from .family import Trained


class Answer(NamedTuple):
    """One question's answer, with the attention that led to it."""

    value: str
    probability: float
    words: Words  # or BERT's pieces of them
    entities: list[str]  # what the backbone attends to: the words, and with a tree its phrases too
    regions: Regions
    output: ImageOutput  # of a batch of one, on the CPU
    warnings: tuple[str, ...] = ()

    def plain(self) -> queries.Answer:
        """Without the attention, as the Python interface gives it."""
        return queries.Answer(self.value, self.probability, self.warnings)

    def __str__(self) -> str:
        return str(self.plain())


def detect(trained: Trained, image: Path) -> Regions:
    """With the detector that made the model's training features."""
    return trained.source.detect(image, trained.device)


def _tree(parser: str, query: Query, question: ImageQuestion) -> Tree:
    if query.parse:
        return fit_parse(query.parse, question.words, "--parse")
    if not parser:
        raise InputError("this model reads a parse of the question; add --parse '(ROOT ...)'")
    return next(parses.parse(parser, [question]))


def _forward(
    trained: Trained, asked: Sequence[Query], wordings: Sequence[Wording], regions: Sequence[Regions]
) -> tuple[ImageBatcher, ImageOutput]:
    config = trained.saved.config
    names = [str(place) for place in range(1, len(asked) + 1)]
    questions = [
        ImageQuestion(name, name, wording.question, None, options=wording.options)
        for name, wording in zip(names, wordings, strict=True)
    ]
    data = ImageSplit(questions, SceneObjects("the given images", zip(names, regions, strict=True)))
    if config.uses_tree:
        data.trees = [_tree(config.parser, *pair) for pair in zip(asked, questions, strict=True)]
    batcher = ImageBatcher(data, config, trained.saved.schema)
    batch, _ = batcher(np.arange(len(questions)))
    out = send_to_device(trained.model(send_to_device(batch, trained.device)), "cpu")
    require_finite(out.logits)
    return batcher, out


def _best(trained: Trained, query: Query, logits: torch.Tensor) -> tuple[str, float]:
    chances = logits.float().sigmoid() if trained.saved.multi_label else logits.float().softmax(0)
    best = int(logits.argmax())
    return (query.options or trained.saved.schema.answers)[best], float(chances[best])


def predict(trained: Trained, asked: Sequence[Query]) -> list[queries.Answer]:
    """One forward pass for all queries. Each distinct image or scene is read once."""
    wordings = [read_wording(query, trained) for query in asked]
    # A scene that is given as a mapping has no hash.
    scenes = [query.scene if isinstance(query.scene, Path) else id(query.scene) for query in asked]
    keys = [
        (scene, query.index, query.image, query.features) for scene, query in zip(scenes, asked, strict=True)
    ]
    distinct = dict(zip(keys, asked, strict=True))
    views = {key: trained.source.find(query, trained.device) for key, query in distinct.items()}
    _, out = _forward(trained, asked, wordings, [views[key].regions for key in keys])
    return [
        queries.Answer(*_best(trained, query, logits), wording.warnings)
        for query, wording, logits in zip(asked, wordings, out.logits, strict=True)
    ]


def _attend(trained: Trained, query: Query, regions: Regions) -> Answer:
    wording = read_wording(query, trained)
    batcher, out = _forward(trained, [query], [wording], [regions])
    words = tuple(batcher.sentences.spell(wording.question))
    trees = batcher.data.trees
    entities = [" ".join(words[slice(*span)]) for span in trees[0].spans] if trees else list(words)
    return Answer(*_best(trained, query, out.logits[0]), words, entities, regions, out, wording.warnings)


def explain(trained: Trained, query: Query, against: Trained | None = None) -> Explanation:
    """Draws each step's attention or, with `against`, that of two models side by side."""
    if any(model and model.saved.config.question_only for model in (trained, against)):
        raise InputError("a model of the question alone attends to nothing, so there is nothing to draw")
    view = trained.source.find(query, trained.device)
    answer = _attend(trained, query, view.regions)
    drawing = importlib.import_module("python_models.image.task.drawing")  # slow to import
    backdrop = drawing.Backdrop(view.picture(), view.scene)
    if against is None:
        figure = drawing.draw_steps(backdrop, query.question, answer)
    else:
        other = _attend(against, query, against.source.find(query, against.device).regions)
        answers = {f"the other run ({against.title})": other, f"this run ({trained.title})": answer}
        figure = drawing.draw_comparison(backdrop, query.question, answers)
    on_objects = answer.output.object_attention[0].tolist()
    details = {
        "words": answer.words,
        "boxes": view.regions.boxes[: len(on_objects)].tolist(),
        "word_attention": answer.output.word_attention[0].tolist(),
        "object_attention": on_objects,
        "image": str(view.file) if view.file else None,
    }
    return Explanation(answer.plain(), figure, details)


@torch.no_grad()
def ask(
    trained: Trained,
    regions: Regions,
    question: str,
    *,
    parse: str | None = None,
    allow_unknown: bool = False,
) -> Answer:
    """`parse` is in Penn brackets, for a model with a tree and no parser."""
    answer = _attend(trained, Query(question, parse=parse, allow_unknown=allow_unknown), regions)
    for doubt in answer.warnings:
        warn(doubt)
    return answer
