"""Follows definite routes through knowledge graphs."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

import vrkernels

from ....core.family import Trained
from ....data.knowledge.graphs import KnowledgeGraph
from ...hops.knowledge import NODES
from ...hops.walk import walk
from ...word_tables import short_name
from .graphs import prepared
from .routes import Program, Route

_MASSES_A_BATCH = 2**20  # walks times nodes
Masses = dict[int, float]  # of some nodes


class Walk(NamedTuple):
    graph: KnowledgeGraph
    start: Masses
    route: Route


class Task(NamedTuple):
    """A program, and the nodes that its routes start from."""

    graph: KnowledgeGraph
    topics: Sequence[int]
    program: Program


class Outcome(NamedTuple):
    program: Program  # as it was carried out
    nodes: dict[int, float]  # best first, each with the chance of the likeliest moves that reach it


def follow(trained: Trained, walks: Sequence[Walk], reduce: str = "sum") -> list[Tensor]:
    """The masses of `walk`, for equally long routes through one graph."""
    graph = prepared(trained, [walks[0].graph])
    start = torch.zeros(len(walks), graph.num_nodes)
    staying = torch.ones_like(start)
    moves = torch.zeros(len(walks), len(walks[0].route.moves), graph.num_relations)
    for row, (_, masses, route) in enumerate(walks):
        start[row, list(masses)] = torch.tensor(list(masses.values()))
        staying[row, list(masses)] = float(not route.leaves)
        for hop, weights in enumerate(route.moves):
            moves[row, hop, list(weights)] = torch.tensor(list(weights.values()))
    step = partial(vrkernels.propagate_relations, graph=graph, reduce=reduce)
    return walk(step, *(one.to(trained.device) for one in (start, moves, staying)))


def destinations(trained: Trained, walks: Sequence[Walk], reduce: str = "sum") -> list[Masses]:
    """For each walk, the nodes that it ends at."""
    alike = defaultdict(list)
    for number, one in enumerate(walks):
        if one.route.moves:
            alike[one.graph, len(one.route.moves)].append(number)
    found = [{} if one.route.moves else one.start for one in walks]
    for (graph, _), numbers in alike.items():
        size = max(1, _MASSES_A_BATCH // len(graph.names))
        for first in range(0, len(numbers), size):
            batch = numbers[first : first + size]
            mass = follow(trained, [walks[number] for number in batch], reduce)[-1]
            rows, nodes = mass.nonzero().T
            for row, node, own in zip(rows.tolist(), nodes.tolist(), mass[rows, nodes].tolist(), strict=True):
                found[batch[row]][node] = own
    return found


def where_routes_meet(trained: Trained, tasks: Sequence[Task], reduce: str = "sum") -> list[Masses]:
    walks = [
        Walk(task.graph, {topic: 1.0}, route)
        for task in tasks
        for topic, route in zip(task.topics, task.program.routes, strict=True)
    ]
    ends = iter(destinations(trained, walks, reduce))
    met = []
    for task in tasks:
        masses = next(ends)
        if len(task.topics) > 1:
            masses = {node: own * masses[node] for node, own in next(ends).items() if node in masses}
        met.append(masses)
    return met


def _ends(trained: Trained, tasks: Sequence[Task], reduce: str) -> list[Masses]:
    met = zip(tasks, where_routes_meet(trained, tasks, reduce), strict=True)
    return destinations(trained, [Walk(task.graph, own, task.program.onward) for task, own in met], reduce)


def _has_rivals(program: Program) -> bool:
    return any(len(hop) > 1 for route in (*program.routes, program.onward) for hop in route.moves)


def _ranked_ends(trained: Trained, tasks: Sequence[Task]) -> list[dict[int, float]]:
    """The likeliest come first, then those with the most paths to them, and then the best connected."""
    likeliest = iter(_ends(trained, [task for task in tasks if _has_rivals(task.program)], "max"))
    found = []
    for task, masses in zip(tasks, _ends(trained, tasks, "sum"), strict=True):
        chances = next(likeliest) if _has_rivals(task.program) else dict.fromkeys(masses, 1.0)
        degrees = task.graph.degrees
        ranks = sorted((-chances.get(node, 0), -own, -degrees[node], node) for node, own in masses.items())
        found.append({node: -chance for chance, *_, node in ranks})
    return found


def _with_namesakes(task: Task, names: Sequence[str]) -> Task:
    """A question's "artist" may be `/music/album/artist` or `/music/track/artist`, whichever the node has."""

    def widened(route: Route) -> Route:
        hops = []
        for hop in route.moves:
            named = {names[move] for move in hop}
            moves = [move for move, name in enumerate(names) if name in named]
            hops.append(hop if len(moves) == len(hop) else dict.fromkeys(moves, 1 / len(moves)))
        return route._replace(moves=hops)

    program = task.program
    return task._replace(
        program=program._replace(routes=[*map(widened, program.routes)], onward=widened(program.onward))
    )


def carry_out(trained: Trained, tasks: Sequence[Task]) -> list[Outcome]:
    """Where a list of nodes would be empty, the relations of the same short name are tried too."""
    outcomes = [
        Outcome(task.program, nodes) for task, nodes in zip(tasks, _ranked_ends(trained, tasks), strict=True)
    ]
    if empty := [row for row, (program, nodes) in enumerate(outcomes) if program.kind == NODES and not nodes]:
        names = [
            f"{way} {short_name(name)}"
            for way in ("against", "along")
            for name in trained.saved.schema.relations
        ]
        widened = {row: _with_namesakes(tasks[row], names) for row in empty}
        wider = {row: task for row, task in widened.items() if task.program != tasks[row].program}
        for (row, task), nodes in zip(wider.items(), _ranked_ends(trained, [*wider.values()]), strict=True):
            outcomes[row] = Outcome(task.program, nodes)
    return outcomes
