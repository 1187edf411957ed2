"""Finds the chain of facts behind each answer."""

import numpy as np

from ....core.answers import Explanation, Query
from ....core.errors import InputError
from ....core.family import Trained
from ....data.knowledge.graphs import KnowledgeGraph
from ...graph import reversed_name
from ...hops.knowledge import NODES
from .answering import Verdict, ask
from .following import Task, Walk, follow, where_routes_meet
from .graphs import edges_of
from .links import Link


def _chains(trained: Trained, walk: Walk, ends: list[int]) -> tuple[list[list[Link]], list[int]]:
    """One for each end, traced backwards through the nodes with the most mass. Also where each starts."""
    graph, _, route = walk
    relations = trained.saved.schema.relations
    sources, moves, targets = edges_of(graph, relations)
    masses = [mass[0].cpu().numpy() for mass in follow(trained, [walk])]
    chains: list[list[Link]] = [[] for _ in ends]
    for hop in reversed(range(len(route.moves))):
        used = np.flatnonzero(np.isin(moves, list(route.moves[hop])) & (masses[hop][sources] > 0))
        used = used[np.argsort(masses[hop][sources[used]], kind="stable")]
        best_edge = dict(zip(targets[used].tolist(), used.tolist(), strict=True))
        for chain, end in zip(chains, ends, strict=True):
            is_along, relation = divmod(int(moves[best_edge[end]]), len(relations))
            start = graph.names[sources[best_edge[end]]]
            chain.insert(0, Link(start, relations[relation], graph.names[end], not is_along))
        ends = [int(sources[best_edge[end]]) for end in ends]
    return chains, ends


def _chains_from_topics(trained: Trained, task: Task, ends: list[int]) -> list[list[Link]]:
    """For each end, one from each topic that takes a hop."""
    (met,) = where_routes_meet(trained, [task])
    onward, meetings = _chains(trained, Walk(task.graph, met, task.program.onward), ends)
    by_topic = [
        _chains(trained, Walk(task.graph, {topic: 1.0}, route), meetings)[0]
        for topic, route in zip(task.topics, task.program.routes, strict=True)
    ]
    return [chain + rest for rest, *own in zip(onward, *by_topic, strict=True) for chain in own if chain]


def _supporting_nodes(graph: KnowledgeGraph, verdict: Verdict) -> list[int]:
    """The answers, or the nodes that were counted or that make it a yes."""
    if verdict.program is None or verdict.answer.answer is None:
        return []
    if verdict.program.kind != NODES:
        return list(verdict.nodes)
    return [graph.nodes_named(text)[0] for text, _ in verdict.answer.answers]


def explain(trained: Trained, query: Query, against: Trained | None) -> Explanation:
    from .drawing import draw  # Matplotlib is slow to import

    if against is not None:
        raise InputError("--against is for the image models")
    ((question, verdict),) = ask(trained, [query])
    graph = question.graph
    ends = _supporting_nodes(graph, verdict)
    walks = list(zip(verdict.reading.topics, verdict.program.routes if verdict.program else (), strict=True))
    chains = []
    onward = []
    if verdict.program:
        chains = _chains_from_topics(trained, Task(graph, verdict.reading.topics, verdict.program), ends)
        onward = verdict.program.onward.moves
    relations = trained.saved.schema.relations
    names = [*map(reversed_name, relations), *relations]
    details = {
        "paths": [
            {
                "topic": graph.names[topic],
                "hops": [[names[move] for move in hop] for hop in route.moves + onward],
            }
            for topic, route in walks
        ],
        "chains": [
            {
                "answer": chain[-1].end,
                "facts": [link.fact for link in chain],
                "text": chain[0].start + "".join(link.arrow for link in chain),
            }
            for chain in chains
        ],
    }
    topics = [graph.names[topic] for topic, _ in walks]
    return Explanation(verdict.answer, draw(question.text, verdict.answer, topics, chains), details)
