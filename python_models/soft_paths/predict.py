"""Answers typed questions about scenes."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from ..data.graph import clevr, shapes
from ..data.graph.datasets import BUILT_IN
from ..data.graph.graphs import GraphQuestions, Point, Question, Scene
from ..data.graph.scene_files import ChosenScene, find_image, read_scene
from ..data.text import normalize_value, tokenize
from ..errors import InputError
from ..queries import Query
from ..training.task import require_finite
from . import doubts
from .batches import Batcher
from .doubts import Experience
from .graph import reversed_name
from .model import SoftPathModel
from .perception import picture_reader
from .routes import Account, Route, account_for
from .scoring import batches_by_size

_NOTHING_FITS = "nothing in the scene fits the question"
_LEAST_CHANCE = 0.01


class Asked(NamedTuple):
    scene: Scene
    question: Question
    allow_unknown: bool = False
    image: Path | None = None
    warnings: tuple[str, ...] = ()


class Answer(NamedTuple):
    value: str | Point | None  # None where the question asks about something that is not there
    probability: float
    choices: dict[str, str]  # of the gates that mattered
    routes: list[Route]
    word_steps: Sequence[tuple[str, str]] = ()  # each word, and what it did
    warnings: tuple[str, ...] = ()

    def __str__(self) -> str:
        if self.value is None:
            return f"no answer: {_NOTHING_FITS}"
        text = self.value if isinstance(self.value, str) else "({:.3f}, {:.3f})".format(*self.value)
        return f"{text} ({self.probability:.0%})"


def _choose_scene(dataset: str, query: Query) -> ChosenScene:
    if query.scene is not None:
        return read_scene(dataset, query.scene, query.index)
    if dataset != BUILT_IN:
        raise InputError("this model needs a --scene: a graph file, or a scene in its dataset's format")
    return ChosenScene(next(shapes.generate("val"))[0])


def _in_a_benchmarks_terms(dataset: str, scene: Scene) -> tuple[Scene, tuple[str, ...]]:
    """A graph file's edge reads as a sentence, which is not how every benchmark stores it."""
    if dataset in ("gqa", "ai2d"):
        backwards = [(j, i, reversed_name(name)) for i, j, name in scene.relations]
        return scene._replace(relations=[*scene.relations, *backwards]), ()
    note = 'an edge ["a", "left", "b"] was read as "a is left of b"'
    return scene._replace(relations=[(j, i, name) for i, j, name in scene.relations]), (note,) * bool(
        scene.relations
    )


def prepare(model: SoftPathModel, dataset: str, queries: Sequence[Query]) -> list[Asked]:
    """Reads each distinct scene once."""
    scenes: dict[object, ChosenScene] = {}
    prepared = []
    for query in queries:
        key = query.scene if isinstance(query.scene, Path) else id(query.scene), query.index
        if key not in scenes:
            scenes[key] = _choose_scene(dataset, query)
        chosen = scenes[key]
        frame = chosen.frames - 1 if query.frame is None else query.frame
        if not 0 <= frame < chosen.frames:
            raise InputError(f"--frame must be from 0 to {chosen.frames - 1}, not {frame}")
        scene = chosen.scene
        warnings: tuple[str, ...] = ()
        if chosen.is_graph_file and not model.schema.labels:
            scene, warnings = _in_a_benchmarks_terms(dataset, scene)
        text = clevr.in_its_wording(query.question) if dataset == "clevr" else query.question
        image = query.image
        if image is None and isinstance(query.scene, Path) and chosen.image_name:
            image = find_image(query.scene, chosen.image_name)
        question = Question(text, frame=frame, options=query.options)
        prepared.append(Asked(scene, question, query.allow_unknown, image, warnings))
    return prepared


def _for_the_model(model: SoftPathModel, question: Question) -> Question:
    """Only the choice head reads options. Any other model takes the likeliest of them."""
    if "choice" not in model.config.heads:
        return question._replace(options=(), candidates=[normalize_value(text) for text in question.options])
    if not question.options:
        raise InputError("this model chooses among --options")
    return question


def _image_of(asked: Sequence[Asked], scene: int) -> Path:
    if (image := asked[scene].image) is None:
        raise InputError("this model looks at the scene's image; give it with --image")
    return image


def _spelled(model: SoftPathModel, batcher: Batcher, asked: Asked, number: int) -> str:
    """As the user wrote it, in an option or in the graph."""
    options = asked.question.options
    if "choice" in model.config.heads:
        return options[number]
    name = model.answers[number] if number < len(model.answers) else batcher.answer_names[number]
    return {**asked.scene.spellings, **{normalize_value(text): text for text in options}}.get(name, name)


def _judged(
    model: SoftPathModel, value: str | Point, chance: float, account: Account, warnings: list[str]
) -> Answer:
    sizes = doubts.sizes_of_single_things(account, model.config.form == "steps") if account.routes else []
    # An attribute is a mean over the destinations, which exists however faint they are.
    is_lost = doubts.finds_nothing(sizes) and value not in model.schema.other_answers
    if is_lost or chance < _LEAST_CHANCE:
        return Answer(None, chance, *account, (*warnings, _NOTHING_FITS))
    if doubts.finds_several(sizes) and model.config.form in ("steps", "hops"):
        warnings = [*warnings, "several things fit a description that should single out one"]
    return Answer(value, chance, *account, tuple(warnings))


@torch.no_grad()
def ask_each(model: SoftPathModel, asked: Sequence[Asked], experience: Experience) -> list[Answer]:
    data = GraphQuestions((one.scene, [_for_the_model(model, one.question)]) for one in asked)
    looks = model.config.image_features != "none"
    batcher = Batcher(
        data, model.schema, 1, picture_reader(functools.partial(_image_of, asked)) if looks else None
    )
    words = [tokenize(one.question.text) for one in asked]
    warnings = [
        [
            *one.warnings,
            *doubts.about_the_question(batcher, row, words[row], experience, one.allow_unknown),
            *doubts.about_the_scene(one.scene, model.schema, experience, one.allow_unknown),
            *doubts.about_names(batcher, row, one.scene),
        ]
        for row, one in enumerate(asked)
    ]

    answers = {}
    for index in batches_by_size(data):
        out = model(batcher(index).to(next(model.parameters()).device))
        out = tree_map_only(Tensor, lambda x: x.float().cpu() if x.is_floating_point() else x.cpu(), out)
        best, chances = out.prediction.best_among(batcher.candidates(index))
        require_finite(chances)
        for row, at in enumerate(index.tolist()):
            number = int(best.answer[row])
            x, y = best.point[row].tolist()
            value = _spelled(model, batcher, asked[at], number) if number >= 0 else (x, y)
            account = Account({}, [], [])
            if out.journey is not None:
                account = account_for(model, out.journey, row, words[at], int(data.nodes[at]))
                warnings[at] += doubts.about_moves(account, asked[at].scene, experience)
            answers[at] = _judged(
                model, value, float(np.clip(chances[row].item(), 0, 1)), account, warnings[at]
            )
    return [answers[at] for at in range(len(asked))]


def ask(model: SoftPathModel, scene: Scene, question: Question, allow_unknown: bool = False) -> Answer:
    return ask_each(model, [Asked(scene, question, allow_unknown)], Experience())[0]
