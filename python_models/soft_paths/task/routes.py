"""Puts one question's journey into words: which paths mattered, and which words steered each step."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from vrkernels.ops.word_walk import OPERATIONS

from .. import clauses
from ..graph import reversed_name
from ..journey import STAY, Journey
from ..model import SoftPathModel

WAYS = "along", "against", "either way on"  # in which an edge of one's own graph is followed
_NOTICEABLE = 0.3  # the least loss of membership that counts as filtering


class Route(NamedTuple):
    """One path that the answer depends on."""

    name: str
    mass: np.ndarray  # [T, visible nodes]
    words: list[list[str]]  # for each step
    actions: list[str]  # for each step, such as "move: left"; empty where the model does not say


class Account(NamedTuple):
    choices: dict[str, str]  # of the gates that mattered
    routes: list[Route]
    word_steps: list[tuple[str, str]]  # each word, and what it did
    sizes: Sequence[int] = ()  # how many nodes fit each place of a lone path, where the model says


def _what_mattered(chosen: dict[str, str], paths: int) -> tuple[dict[str, str], dict[int, str]]:
    """The gates that the chosen head reads, and the paths that it reads, with their names."""
    head = chosen["head"]
    names = {path: f"path {path + 1}" for path in range(paths)}
    gates = ["head", "attribute"] if head in ("query", "same") else ["head"]
    if head in ("verify", "point") and "first clause" in chosen:
        names = {}
        for first, clause in ((0, "first clause"), (2, "second clause")):
            used = {"always": 0, "exists": 1, clauses.NAMED_VALUE: 1}.get(chosen[clause], 2)
            names |= dict.fromkeys(range(first, first + used), clause)
            gates += [clause] if used else []
        if head == "point":
            names |= {paths - 2: "if so", paths - 1: "otherwise"} if names else {paths - 2: "point"}
    elif head == "point":
        names = {paths - 1: "point"}
    elif head in ("query", "exist", "count"):
        both = chosen.get("set", "first") != "first"
        gates += ["set"] * both
        names = {path: names[path] for path in range(1 + both)}
    elif head not in ("learned", "choice", "other"):
        names = {path: names[path] for path in range(2)}
    return {gate: chosen[gate].strip("<>") for gate in gates}, names


def _move_name(model: SoftPathModel, weights: np.ndarray) -> str:
    names = model.move_names
    name = names[weights.argmax()]
    if name == STAY:
        return "stay"
    relation = name.removesuffix(reversed_name(""))
    if not model.builder.both_ways or relation.startswith("<same"):
        return f"move: {name.strip('<>')}"
    along, against, either = WAYS
    way = along if relation != name else against
    if weights[[names.index(relation), names.index(reversed_name(relation))]].min() > 0.5:
        way = either
    return f"move: {way} {relation.strip('<>')}"


def _by_slots(
    model: SoftPathModel,
    journey: Journey,
    row: int,
    words: list[str],
    mass: np.ndarray,
    names: dict[int, str],
) -> tuple[list[Route], list[str]]:
    routes = []
    roles: list[list[str]] = [[] for _ in words]
    for path, name in names.items():
        steps: list[list[str]] = [[] for _ in mass[path]]
        slots = [] if journey.slots is None else journey.slots[row, : len(words), path].argmax(-1).tolist()
        for place, slot in enumerate(slots):
            if slot < len(steps):
                steps[slot].append(words[place])
                roles[place].append(f"{path + 1}.{slot + 1}" if len(names) > 1 else f"step {slot + 1}")
        moves: np.ndarray = np.empty((0, 0)) if journey.moves is None else journey.moves[row, path].numpy()
        actions = ["start", *(_move_name(model, move) for move in moves)] if len(moves) else []
        routes.append(Route(name, mass[path], steps, actions))
    return routes, [" ".join(role) for role in roles]


def _by_words(
    model: SoftPathModel,
    journey: Journey,
    row: int,
    words: list[str],
    mass: np.ndarray,
    names: dict[int, str],
) -> tuple[list[Route], list[str]]:
    """A word that does more than filter begins a step, which the words read after it join."""
    assert journey.operations is not None and journey.order is not None and journey.moves is not None
    order = journey.order[row, : len(words)].tolist()
    operations = [OPERATIONS[number] for number in journey.operations[row, : len(words)].argmax(-1)]
    moves = journey.moves[row, 0].numpy()
    roles = [""] * len(words)
    firsts = [0]
    actions = ["start"]
    for step, (place, operation) in enumerate(zip(order, operations, strict=True)):
        if operation == "skip":
            roles[place] = "filter" * bool((mass[0, step] - mass[0, step + 1]).max(initial=0) > _NOTICEABLE)
            continue
        roles[place] = _move_name(model, moves[step]) if operation == "move" else operation
        firsts.append(step)
        actions.append(roles[place])
    if len(firsts) > 1 and not firsts[1]:
        del firsts[0], actions[0]
    spans = list(pairwise([*firsts, len(words)]))
    phrases = [[words[place] for place in sorted(order[first:end])] for first, end in spans]
    ends = [end for _, end in spans]
    routes = [Route(("current set", "held set")[path], mass[path, ends], phrases, actions) for path in names]
    return routes, roles


def account_for(model: SoftPathModel, journey: Journey, row: int, words: list[str], nodes: int) -> Account:
    """`journey` is a batch's, on the CPU."""
    chosen = {name: model.heads.gates[name][int(gate[row].argmax())] for name, gate in journey.gates.items()}
    choices, names = _what_mattered(chosen, model.config.paths)
    describe = _by_slots if journey.operations is None else _by_words
    routes, roles = describe(model, journey, row, words, journey.paths[row, :, :, :nodes].numpy(), names)
    sizes = [] if journey.sizes is None else [size for size in journey.sizes[row].tolist() if size >= 0]
    return Account(choices, routes, list(zip(words, roles, strict=True)), sizes)
