"""Answers typed questions about images or scenes, and explains an answer."""

from collections.abc import Sequence

import numpy as np
import torch
from accelerate.utils import send_to_device

from ...core.answers import Answer, Explanation, Query, found_once, require_finite
from ...core.errors import InputError
from ...core.family import Trained
from ...core.trees import Tree
from ...data.image import parses
from ...data.image.datasets import ImageSplit
from ...data.image.questions import ImageQuestion
from ...data.image.regions import Regions
from ...data.image.scenes import SceneObjects
from ...data.image.trees import fit_parse
from ...features.sentences import Wording, read_wording
from ..model import ImageModel, ImageOutput
from .attention import Attention
from .batches import ImageBatcher
from .sources import ImageSource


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


def predict(trained: Trained, asked: Sequence[Query]) -> list[Answer]:
    """One forward pass for all queries. Each distinct image or scene is read once."""
    wordings = [read_wording(query, trained) for query in asked]
    views = found_once(asked, ImageSource(trained).find)
    _, out = _forward(trained, asked, wordings, [view.regions for view in views])
    return [
        Answer(*_best(trained, query, logits), wording.warnings)
        for query, wording, logits in zip(asked, wordings, out.logits, strict=True)
    ]


def _attend(trained: Trained, query: Query, regions: Regions) -> Attention:
    wording = read_wording(query, trained)
    batcher, out = _forward(trained, [query], [wording], [regions])
    words = tuple(batcher.sentences.spell(wording.question))
    trees = batcher.data.trees
    entities = [" ".join(words[slice(*span)]) for span in trees[0].spans] if trees else list(words)
    answer = Answer(*_best(trained, query, out.logits[0]), wording.warnings)
    return Attention(answer, words, entities, regions, out)


def _title(trained: Trained) -> str:
    return f"{trained.saved.config.backbone}, gap={trained.saved.config.gap}"


def explain(trained: Trained, query: Query, against: Trained | None) -> Explanation:
    """Draws each step's attention or, with `against`, that of two models side by side."""
    from . import drawing  # Matplotlib is slow to import

    if against and not isinstance(against.model, ImageModel):
        raise InputError("--against needs an image model")
    if any(model and model.saved.config.question_only for model in (trained, against)):
        raise InputError("a model of the question alone attends to nothing, so there is nothing to draw")
    view = ImageSource(trained).find(query)
    attended = _attend(trained, query, view.regions)
    backdrop = drawing.Backdrop(view.picture(), view.scene)
    if against is None:
        figure = drawing.draw_steps(backdrop, query.question, attended)
    else:
        other = _attend(against, query, ImageSource(against).find(query).regions)
        answers = {f"the other run ({_title(against)})": other, f"this run ({_title(trained)})": attended}
        figure = drawing.draw_comparison(backdrop, query.question, answers)
    on_objects = attended.output.object_attention[0].tolist()
    details = {
        "words": attended.words,
        "boxes": view.regions.boxes[: len(on_objects)].tolist(),
        "word_attention": attended.output.word_attention[0].tolist(),
        "object_attention": on_objects,
        "image": str(view.file) if view.file else None,
    }
    return Explanation(attended.answer, figure, details)
