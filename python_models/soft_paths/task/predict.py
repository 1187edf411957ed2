"""Finds the scenes of typed questions, and answers them."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ...core.answers import Answer, Explanation, Query, found_once
from ...core.errors import InputError, NeverMet
from ...core.family import Trained
from ...data.graph import clevr, shapes
from ...data.graph.datasets import BUILT_IN
from ...data.graph.graphs import Question, Scene
from ...data.graph.scene_files import ChosenScene, find_image, read_scene
from ..graph import reversed_name
from ..model import SoftPathModel
from .doubts import Experience
from .exam import Asked, Exam, Verdict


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


def _prepare(model: SoftPathModel, dataset: str, queries: Sequence[Query]) -> list[Asked]:
    """Reads each distinct scene once."""
    scenes = found_once(queries, partial(_choose_scene, model, dataset))
    prepared = []
    for query, chosen in zip(queries, scenes, strict=True):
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


def _judge(
    model: SoftPathModel, asked: Sequence[Asked], experience: Experience, explains: bool
) -> list[Verdict]:
    exam = Exam(model, asked, experience, _given_image)
    for one, unknowns in zip(asked, exam.unknowns, strict=True):
        if unknowns and not one.allow_unknown:
            raise NeverMet(unknowns[0])
    answers: dict[int, Verdict] = {}
    for index in exam.batches():
        answers |= dict(zip(index.tolist(), exam.answer(index, explains), strict=True))
    return [answers[row] for row in range(len(asked))]


def predict(trained: Trained, queries: Sequence[Query]) -> list[Answer]:
    asked = _prepare(trained.model, trained.dataset, queries)
    return [
        verdict.answer for verdict in _judge(trained.model, asked, trained.saved.experience, explains=False)
    ]


def explain(trained: Trained, query: Query, against: Trained | None) -> Explanation:
    """Draws each word's step, and each step of each path."""
    from .drawing import draw  # Matplotlib is slow to import

    if against is not None:
        raise InputError("--against is for the image models")
    if not trained.saved.config.follows_paths:
        raise InputError("this model is a baseline, which follows no path")
    (asked,) = _prepare(trained.model, trained.dataset, [query])
    (verdict,) = _judge(trained.model, [asked], trained.saved.experience, explains=True)
    account = verdict.account
    details = {
        "gates": account.choices,
        "paths": [{**route._asdict(), "mass": route.mass.tolist()} for route in account.routes],
        "words": [{"word": word, "step": step or "skip"} for word, step in account.word_steps],
    }
    details |= {"image": str(asked.image)} if asked.image else {}
    return Explanation(verdict.answer, draw(asked, verdict), details)
