"""Propagation along the typed edges of one large graph that all samples share, as in NBFNet and ULTRA."""

import math
from typing import NamedTuple

from torch import Tensor

from ...backends import choose_backend
from ..arguments import Arguments, check_choice, check_tensor
from ..registry import register
from . import reference
from .graph import RelationGraph, check_graph

MESSAGES = ("multiply", "add")
REDUCTIONS = ("sum", "mean", "max", "min")
EXTREMES = ("max", "min")


class Inputs(NamedTuple):
    x: Tensor  # [B, N] or [B, N, d]
    relation: Tensor  # [1 or B, R] or [1 or B, R, d]
    edge_weight: Tensor | None  # [E]
    edges: Tensor  # and the next six: see `RelationGraph` and `Ordering`
    target_offsets: Tensor
    by_target: Tensor
    source_offsets: Tensor
    by_source: Tensor
    type_offsets: Tensor
    by_type: Tensor
    message: str
    reduce: str
    ties_share: bool  # otherwise each edge that reaches a maximum or minimum gets its whole gradient

    def on_reference(self) -> tuple[Tensor]:
        tensors = self.x, self.relation, self.edges, self.edge_weight
        return (reference.propagate_edges(*tensors, self.message, self.reduce, self.ties_share),)


_fused = register(__name__, Inputs, saved=1)


def _sizes(x: Tensor, graph: RelationGraph, reduce: str) -> dict[str, int]:
    """The reference's time follows the messages, and a kernel's also the rows, which are nodes and types."""
    features = x.shape[0] * math.prod(x.shape[2:])
    work = graph.num_edges * features * (4 if reduce in EXTREMES else 1)
    rows = graph.num_nodes + graph.num_relations + 1
    return {"edges": graph.num_edges, "features": features, "row_work": work // rows}


def propagate_relations(
    x: Tensor,
    relation: Tensor,
    graph: RelationGraph,
    *,
    edge_weight: Tensor | None = None,
    message: str = "multiply",
    reduce: str = "sum",
) -> Tensor:
    """Send each node's state along its typed edges, never storing a tensor of edges times features.

    For the edges `e` from a node `i` to node `j`, each with its type `r`:

        out[b, j] = reduce over those edges of  edge_weight[e] * message(x[b, i], relation[b, r])

    Args:
        x: a mass `[B, N]`, or features `[B, N, d]`.
        relation: `[B, R]` or `[B, R, d]`. With a batch of 1, it serves all samples.
        graph: has the N nodes and R types of edge.
        edge_weight: `[E]`, in the order in which the graph was given its edges.
        message: `multiply` or `add`.
        reduce: `sum`, `mean`, `max` or `min`. Under the last two, ties share the gradient.

    Returns:
        The shape of `x`. A node with no incoming edge gets zeros.
    """
    return propagate(x, relation, graph, edge_weight, message, reduce, ties_share=True)


def propagate(
    x: Tensor,
    relation: Tensor,
    graph: RelationGraph,
    edge_weight: Tensor | None,
    message: str,
    reduce: str,
    *,
    ties_share: bool,
) -> Tensor:
    """`propagate_relations`, with the choice that `compat.generalized_rspmm` needs."""
    check_choice("message", message, MESSAGES)
    check_choice("reduce", reduce, REDUCTIONS)
    check_graph(graph)
    check = Arguments("x", x)
    check.sizes |= {"N": graph.num_nodes, "R": graph.num_relations, "E": graph.num_edges}
    width = ("d",) if x.dim() > 2 else ()
    x = check.floats("x", x, "B", "N", *width)
    check_tensor("relation", relation)
    serves_all = relation.dim() > 0 and relation.shape[0] == 1
    relation = check.floats("relation", relation, 1 if serves_all else "B", "R", *width)
    edge_weight = check.optional("edge_weight", edge_weight, "E")
    if graph.device != check.device:
        raise ValueError(f"graph is on {graph.device}, but x is on {check.device}; see `RelationGraph.to`")

    backend = choose_backend("propagate_relations", check.device, check.dtype, **_sizes(x, graph, reduce))
    if backend == "reference":
        with check.without_autocast():
            return reference.propagate_edges(
                x, relation, graph.edges, edge_weight, message, reduce, ties_share
            )
    orderings = *graph.by_target, *graph.by_source, *graph.by_type
    return _fused(x, relation, edge_weight, graph.edges, *orderings, message, reduce, ties_share, backend)[0]
