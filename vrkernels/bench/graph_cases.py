"""Seeded calls on large graphs that all samples share."""

from typing import Any

import torch
from torch import Tensor

from ..ops.propagate_relations import RelationGraph
from .case import Case, leaf


def knowledge_graph(nodes: int, facts: int, kinds: int) -> RelationGraph:
    """Facts and their inverses, in no order. A few nodes and relations take most edges, as in real graphs."""

    def skewed(count: int, exponent: float) -> Tensor:
        drawn = torch.multinomial(torch.arange(1.0, count + 1) ** -exponent, facts, replacement=True)
        return torch.randperm(count)[drawn]

    ends = torch.stack([skewed(nodes, 0.3), skewed(nodes, 0.8)])
    kind = skewed(kinds, 1.0)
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
