"""Answers one question about one scene, and says which words steered which step."""

from typing import NamedTuple

import numpy as np
import torch

from ..data.graph.graphs import GraphQuestions, Point, Question, Scene
from ..data.text import tokenize
from ..data.vocabulary import refuse_unknown
from ..errors import InputError
from . import clauses
from .batches import Batcher
from .model import Journey, SoftPathModel


class Route(NamedTuple):
    """One path that the answer depends on."""

    name: str
    mass: np.ndarray  # [T, visible nodes]
    words: list[list[str]]  # for each step


class Answer(NamedTuple):
    value: str | Point | None  # None where the question asks about something that is not there
    probability: float
    choices: dict[str, str]  # of the gates that mattered
    routes: list[Route]

    def __str__(self) -> str:
        if self.value is None:
            return "no answer: nothing in the scene fits the question"
        text = self.value if isinstance(self.value, str) else "({:.3f}, {:.3f})".format(*self.value)
        return f"{text} ({self.probability:.0%})"


def _what_mattered(chosen: dict[str, str], paths: int) -> tuple[dict[str, str], dict[int, str]]:
    """The gates that the chosen head reads, and the paths that it reads, with their names."""
    head, names = chosen["head"], {path: f"path {path + 1}" for path in range(paths)}
    gates = ["head", "attribute"] if head in ("query", "same") else ["head"]
    if head in ("verify", "point"):
        names = {}
        for first, clause in ((0, "first clause"), (2, "second clause")):
            used = {"always": 0, "exists": 1, clauses.NAMED_VALUE: 1}.get(chosen[clause], 2)
            names |= dict.fromkeys(range(first, first + used), clause)
            gates += [clause] if used else []
        if head == "point":
            names |= {paths - 2: "if so", paths - 1: "otherwise"} if names else {paths - 2: "point"}
    elif head in ("query", "exist", "count"):
        both = chosen.get("set", "first") != "first"
        gates, names = gates + ["set"] * both, {path: names[path] for path in range(1 + both)}
    elif head not in ("learned", "choice"):
        names = {path: names[path] for path in range(2)}
    return {gate: chosen[gate] for gate in gates}, names


def _route(name: str, journey: Journey, path: int, words: list[str], nodes: int) -> Route:
    mass = journey.paths[0, path, :, :nodes].float().cpu().numpy()
    slots = [-1] * len(words) if journey.slots is None else journey.slots[0, :, path].argmax(-1)
    steps = [[w for w, s in zip(words, slots, strict=True) if s == t] for t in range(len(mass))]
    return Route(name, mass, steps)


@torch.no_grad()
def ask(model: SoftPathModel, scene: Scene, question: Question, allow_unknown: bool = False) -> Answer:
    if ("choice" in model.config.heads) != bool(question.options):
        needs = "takes no" if question.options else "chooses among"
        raise InputError(f"this model {needs} --options")
    data = GraphQuestions([(scene, [question])])
    batcher = Batcher(data, model.schema)
    if not allow_unknown:
        refuse_unknown("question", data.words, model.schema.words)
        refuse_unknown("scene", data.values, model.schema.values)
    out = model(batcher(np.arange(1)).to(next(model.parameters()).device))
    best, chance = out.prediction.best()
    number, (x, y) = int(best.answer), best.point[0].tolist()
    value: str | Point | None = (question.options or model.answers)[number] if number >= 0 else (x, y)
    if out.journey is None:
        return Answer(value, float(chance), {}, [])

    chosen = {k: model.heads.gates[k][int(gate.argmax())] for k, gate in out.journey.gates.items()}
    choices, names = _what_mattered(chosen, model.config.paths)
    words, nodes = tokenize(question.text), int(data.nodes[0])
    routes = [_route(name, out.journey, path, words, nodes) for path, name in names.items()]
    # An attribute is a mean over the destinations, which exists however faint they are.
    lost = [route.mass[-1].sum() < 0.01 for route in routes]
    if (choices["head"] in ("query", "same") and any(lost)) or float(chance) < 0.01:
        value = None
    return Answer(value, float(chance), choices, routes)
