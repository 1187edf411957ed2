"""A graph of typed edges, sorted once for all the calls that walk it."""

import copy
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from ..arguments import Arguments, check_int
from ..graphs.ordering import MAX_SIZE, Ordering
from .ordering import TYPE, order_edges


def _fit_for_training() -> AbstractContextManager[Any]:
    """Backward cannot save tensors that were made in inference mode, and a graph outlives that mode."""
    in_inference = not torch.compiler.is_compiling() and torch.is_inference_mode_enabled()
    return torch.inference_mode(False) if in_inference else nullcontext()


class RelationGraph:
    """A directed graph with typed edges, prepared for `propagate_relations`.

    Edges may come in any order, and a repeated edge counts each time. The graph keeps its own copy of them.

    Args:
        edge_index: int32 or int64 `[2, E]`: sources, then targets.
        edge_type: int32 or int64 `[E]`.
        num_nodes, num_relations: every index and type must lie below these.
    """

    def __init__(self, edge_index: Tensor, edge_type: Tensor, num_nodes: int, num_relations: int) -> None:
        self.num_nodes = check_int("num_nodes", num_nodes, 0, MAX_SIZE)
        self.num_relations = check_int("num_relations", num_relations, 0, MAX_SIZE)
        check = Arguments("edge_index", edge_index)
        check.integers("edge_index", edge_index, 2, "E")
        check.integers("edge_type", edge_type, "E")
        check_int("the number of edges", edge_type.shape[0], 0, MAX_SIZE)
        with _fit_for_training():
            ordered = order_edges(edge_index, edge_type, self.num_nodes, self.num_relations)
        self.edges, self.by_target, self.by_source, self.by_type = ordered

    @property
    def edge_index(self) -> Tensor:
        return self.edges[:TYPE]

    @property
    def edge_type(self) -> Tensor:
        return self.edges[TYPE]

    @property
    def num_edges(self) -> int:
        return self.edges.shape[1]

    @property
    def in_degree(self) -> Tensor:
        """int32 `[N]`: how many edges end at each node."""
        return self.by_target.offsets.diff()

    @property
    def device(self) -> torch.device:
        return self.edges.device

    def to(self, device: torch.device | str | int) -> "RelationGraph":
        """The same graph on that device."""
        device = torch.device(device)
        moved = copy.copy(self)
        with _fit_for_training():
            moved.edges = self.edges.to(device)
            for name in ("by_target", "by_source", "by_type"):
                setattr(moved, name, Ordering(*(tensor.to(device) for tensor in getattr(self, name))))
        return moved

    def __copy__(self) -> "RelationGraph":
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds only the constructor's arguments, so it opens in every later release."""
        return type(self), (self.edge_index, self.edge_type, self.num_nodes, self.num_relations)

    def __repr__(self) -> str:
        sizes = f"num_nodes={self.num_nodes}, num_relations={self.num_relations}, num_edges={self.num_edges}"
        return f"RelationGraph({sizes}, device={self.device})"


def check_graph(graph: Any) -> None:
    if not isinstance(graph, RelationGraph):
        raise TypeError(f"graph must be a vrkernels.RelationGraph, not {type(graph).__name__}")
