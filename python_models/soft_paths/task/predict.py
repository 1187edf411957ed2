"""Finds the scenes of typed questions, and answers them."""

from collections.abc import Sequence
from pathlib import Path

import torch

from ...core.answers import Query
from ...core.errors import InputError, NeverMet
from ...data.graph import clevr, shapes
from ...data.graph.datasets import BUILT_IN
from ...data.graph.graphs import Question, Scene
from ...data.graph.scene_files import ChosenScene, find_image, read_scene
from ..graph import reversed_name
from ..model import SoftPathModel
from .doubts import Experience
from .exam import Answer, Asked, Exam


def _in_a_benchmarks_terms(dataset: str, scene: Scene) -> Scene:
    """A graph file's edge reads as a sentence, which is not how every benchmark stores it."""
    if dataset in ("gqa", "ai2d"):
        backwards = [(j, i, reversed_name(name)) for i, j, name in scene.relations]
        return scene._replace(relations=[*scene.relations, *backwards])
    # That a is left of b also says that b is right of a.
    implied = [(i, j, clevr.OPPOSITES[name]) for i, j, name in scene.relations if name in clevr.OPPOSITES]
    return scene._replace(relations=[(j, i, name) for i, j, name in scene.relations] + implied)


def _choose_scene(model: SoftPathModel, dataset: str, query: Query) -> ChosenScene:
    if query.scene is None:
        if dataset != BUILT_IN:
            raise InputError("this model needs a --scene: a graph file, or a scene in its dataset's format")
        return ChosenScene(next(shapes.generate("val"))[0])
    chosen = read_scene(dataset, query.scene, query.index)
    if chosen.is_graph_file and not model.schema.labels:
        return chosen._replace(scene=_in_a_benchmarks_terms(dataset, chosen.scene))
    return chosen


def prepare(model: SoftPathModel, dataset: str, queries: Sequence[Query]) -> list[Asked]:
    """Reads each distinct scene once."""
    scenes: dict[object, ChosenScene] = {}
    prepared = []
    for query in queries:
        key = query.scene if isinstance(query.scene, Path) else id(query.scene), query.index
        if key not in scenes:
            scenes[key] = _choose_scene(model, dataset, query)
        chosen = scenes[key]
        frame = chosen.frames - 1 if query.frame is None else query.frame
        if not 0 <= frame < chosen.frames:
            raise InputError(f"--frame must be from 0 to {chosen.frames - 1}, not {frame}")
        image = query.image
        if image is None and isinstance(query.scene, Path) and chosen.image_name:
            image = find_image(query.scene, chosen.image_name)
        question = Question(query.question, frame=frame, options=query.options)
        prepared.append(Asked(chosen.scene, question, query.allow_unknown, image))
    return prepared


def _given_image(asked: Asked) -> Path:
    if asked.image is None:
        raise InputError("this model looks at the scene's image; give it with --image")
    return asked.image


@torch.no_grad()
def ask_each(
    model: SoftPathModel, asked: Sequence[Asked], experience: Experience, explains: bool = True
) -> list[Answer]:
    exam = Exam(model, asked, experience, _given_image)
    for one, unknowns in zip(asked, exam.unknowns, strict=True):
        if unknowns and not one.allow_unknown:
            raise NeverMet(unknowns[0])
    answers: dict[int, Answer] = {}
    for index in exam.batches():
        answers |= dict(zip(index.tolist(), exam.answer(index, explains), strict=True))
    return [answers[row] for row in range(len(asked))]


def ask(model: SoftPathModel, scene: Scene, question: Question, allow_unknown: bool = False) -> Answer:
    return ask_each(model, [Asked(scene, question, allow_unknown)], Experience())[0]
