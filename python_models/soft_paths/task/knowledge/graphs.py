"""Prepares knowledge graphs for the kernel, in a model's numbering of relations."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np
import torch

from vrkernels import RelationGraph

from ....core.family import Trained
from ....core.text import normalize_value
from ....data.knowledge.graphs import KnowledgeGraph


def edges_of(graph: KnowledgeGraph, relations: Sequence[str]) -> np.ndarray:
    """`[3, E]`: sources, moves and targets, against each fact and then along it.

    No question that the model can read asks about a relation that it never met, so those are left out.
    """
    number = {normalize_value(name): place for place, name in enumerate(relations)}
    heads, kinds, tails = graph.facts
    moves = np.array([number.get(normalize_value(name), -1) for name in graph.relations], np.int64)[kinds]
    edges = np.stack([tails, moves, heads])[:, moves >= 0]
    return np.concatenate([edges, edges[::-1] + np.array([[0], [len(relations)], [0]])], 1)


def _side_by_side(trained: Trained, graphs: Sequence[KnowledgeGraph]) -> RelationGraph:
    relations = trained.saved.schema.relations
    parts = []
    nodes = 0
    for graph in graphs:
        parts.append(edges_of(graph, relations) + np.array([[nodes], [0], [nodes]]))
        nodes += len(graph.names)
    edges = torch.from_numpy(np.concatenate(parts, 1)).to(trained.device)
    return RelationGraph(edges[::2], edges[1], nodes, 2 * len(relations))


def prepared(trained: Trained, graphs: Sequence[KnowledgeGraph]) -> RelationGraph:
    """Several graphs become one, with their nodes numbered in turn. A lone one is prepared only once."""
    if len(graphs) > 1:
        return _side_by_side(trained, graphs)
    kept = trained.kept.setdefault(("graphs", trained.device), WeakKeyDictionary())
    if graphs[0] not in kept:
        kept[graphs[0]] = _side_by_side(trained, graphs)
    return kept[graphs[0]]
