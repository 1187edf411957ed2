"""Sorts a graph's edges: by counting on the CPU, and with PyTorch's sort elsewhere. Both give the same."""

from typing import NamedTuple

import torch
from torch import Tensor

from ... import _native
from ..._torch_state import is_exporting
from ..registry import LIBRARY

SOURCE, TARGET, TYPE = range(3)  # the rows of `RelationGraph.edges`


class Ordering(NamedTuple):
    """The edges, grouped by one of their three fields. A group is called a *row*.

    Within a row they are sorted by their second other field, and then as the caller gave them.

    Attributes:
        offsets: int32 `[rows + 1]`, where each row's edges begin.
        edges: int32 `[3, E]`: the two other fields, in the order source, target, type; and the edge's number.
    """

    offsets: Tensor
    edges: Tensor


def _sorted_by(edges: Tensor, field: int, rows: int) -> Ordering:
    first, second = (edges[other] for other in (SOURCE, TARGET, TYPE) if other != field)
    keys, numbers = (edges[field].long() << 32 | second).sort(stable=True)
    bounds = torch.arange(rows + 1, device=edges.device) << 32
    offsets = torch.searchsorted(keys, bounds, out_int32=True)
    return Ordering(offsets, torch.stack([first[numbers], keys.int(), numbers.int()]))


def by_sorting(edges: Tensor, nodes: int, relations: int) -> list[Tensor]:
    fields = (TARGET, nodes), (SOURCE, nodes), (TYPE, relations)
    return [tensor for field, rows in fields for tensor in _sorted_by(edges, field, rows)]


def _allocate(edges: Tensor, nodes: int, relations: int) -> list[Tensor]:
    shapes = [shape for rows in (nodes, nodes, relations) for shape in ((rows + 1,), edges.shape)]
    return [edges.new_empty(shape) for shape in shapes]


def by_counting(edges: Tensor, nodes: int, relations: int) -> list[Tensor]:
    names = ("target_offsets", "by_target", "source_offsets", "by_source", "type_offsets", "by_type")
    tensors = _allocate(edges, nodes, relations)
    _native.run_cpu("order_edges", edges=edges.contiguous(), **dict(zip(names, tensors, strict=True)))
    return tensors


def _on_cpu(edges: Tensor, nodes: int, relations: int) -> list[Tensor]:
    return (by_counting if _native.cpu else by_sorting)(edges, nodes, relations)


# An operator, so that a graph can also be prepared inside a compiled function.
LIBRARY.define("order_edges(Tensor edges, SymInt nodes, SymInt relations) -> Tensor[]")
LIBRARY.impl("order_edges", _on_cpu, "CPU")
LIBRARY.impl("order_edges", by_sorting, "CompositeExplicitAutograd")
torch.library.register_fake("vrkernels::order_edges", _allocate, lib=LIBRARY)


def orderings(edges: Tensor, nodes: int, relations: int) -> list[Ordering]:
    """By target, by source and by type, for int32 `edges [3, E]` that are in range."""
    order = by_sorting if is_exporting() else torch.ops.vrkernels.order_edges.default
    tensors = order(edges, nodes, relations)
    return [Ordering(*tensors[first : first + 2]) for first in (0, 2, 4)]
