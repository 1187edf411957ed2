"""Seeded calls on large graphs that all samples share."""

from typing import Any

import torch
from torch import Tensor

from ..ops.propagate_relations import RelationGraph
from .case import Case, leaf


def _skewed(count: int, exponent: float, draws: int) -> Tensor:
    """Numbers below `count`, whose frequencies follow a power law."""
    if not draws:
        return torch.zeros(0, dtype=torch.int64)
    drawn = torch.multinomial(torch.arange(1.0, count + 1) ** -exponent, draws, replacement=True)
    return torch.randperm(count)[drawn]


def citations(nodes: int, edges: int) -> Tensor:
    """An `edge_index` in no order, in which a few nodes are the targets of many edges."""
    return torch.stack([_skewed(nodes, 0.3, edges), _skewed(nodes, 0.7, edges)])


def graph_attention_case(
    N: int, E: int, H: int, C: int, *, F: int = 0, self_loops: bool = True, **options: Any
) -> Case:
    """F is the number of an edge's features."""
    all_edges = E + N * self_loops
    arguments = {
        "source": leaf(N, H, C),
        "target": leaf(N, H, C),
        "weight": leaf(H, C, scale=C**-0.5),
        "edge_index": citations(N, E),
        "self_loops": self_loops,
    }
    if F:
        arguments |= {"edges": torch.randn(all_edges, F), "edge_weight": leaf(H, C, F, scale=F**-0.5)}
    units = all_edges * H * C
    return Case("graph_attention", arguments | options, units * (6 + 4 * F), units)


def knowledge_graph(nodes: int, facts: int, kinds: int) -> RelationGraph:
    """Facts and their inverses, in no order. A few nodes and relations take most edges, as in real graphs."""
    ends = torch.stack([_skewed(nodes, 0.3, facts), _skewed(nodes, 0.8, facts)])
    kind = _skewed(kinds, 1.0, facts)
    return RelationGraph(
        torch.cat([ends, ends.flip(0)], 1), torch.cat([kind, kind + kinds]), nodes, 2 * kinds
    )


def relations_case(
    B: int, N: int, facts: int, kinds: int, *, d: int | None = None, weighted: bool = False, **options: Any
) -> Case:
    """Without `d`, the states are a mass. Each fact gives two edges, and each kind two relations."""
    graph = knowledge_graph(N, facts, kinds)
    width = (d,) if d else ()
    arguments = {
        "x": leaf(B, N, *width),
        "relation": leaf(B, graph.num_relations, *width),
        "graph": graph,
        "edge_weight": torch.rand(graph.num_edges).requires_grad_() if weighted else None,
    }
    return Case("propagate_relations", arguments | options, 6 * graph.num_edges * B * (d or 1))
