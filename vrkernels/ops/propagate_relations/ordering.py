"""Checks and sorts a graph's edges: by counting on the CPU, and with PyTorch's sort elsewhere."""

import torch
from torch import Tensor

from ... import _native
from ..._torch_state import is_exporting
from ..graphs.ordering import Ordering, sort_into_rows
from ..indices import checked_indices
from ..registry import LIBRARY

SOURCE, TARGET, TYPE = range(3)  # the rows of `RelationGraph.edges`


def _sorted_by(edges: Tensor, field: int, rows: int) -> Ordering:
    """It lists the two other fields, in the order source, target, type, and sorts a row by the second."""
    first, second = (edges[other] for other in (SOURCE, TARGET, TYPE) if other != field)
    offsets, keys, numbers = sort_into_rows(edges[field].long() << 32 | second, rows, shift=32)
    return Ordering(offsets, torch.stack([first[numbers], keys.int(), numbers.int()]))


def by_sorting(edge_index: Tensor, edge_type: Tensor, nodes: int, relations: int) -> list[Tensor]:
    ends = checked_indices("edge_index", edge_index, nodes, padded=False)
    types = checked_indices("edge_type", edge_type, relations, padded=False)
    edges = torch.cat([ends, types[None]])
    fields = (TARGET, nodes), (SOURCE, nodes), (TYPE, relations)
    return [edges, *(tensor for field, rows in fields for tensor in _sorted_by(edges, field, rows))]


def _allocate(edge_index: Tensor, edge_type: Tensor, nodes: int, relations: int) -> list[Tensor]:
    listing = (3, edge_type.shape[0])
    shapes = [listing, (nodes + 1,), listing, (nodes + 1,), listing, (relations + 1,), listing]
    return [edge_type.new_empty(shape, dtype=torch.int32) for shape in shapes]


def by_counting(edge_index: Tensor, edge_type: Tensor, nodes: int, relations: int) -> list[Tensor]:
    names = ("edges", "target_offsets", "by_target", "source_offsets", "by_source", "type_offsets", "by_type")
    tensors = _allocate(edge_index, edge_type, nodes, relations)
    given = {"edge_index": edge_index.contiguous(), "edge_type": edge_type.contiguous()}
    _native.run_cpu("order_edges", **given, **dict(zip(names, tensors, strict=True)))
    return tensors


def _on_cpu(edge_index: Tensor, edge_type: Tensor, nodes: int, relations: int) -> list[Tensor]:
    return (by_counting if _native.cpu else by_sorting)(edge_index, edge_type, nodes, relations)


# An operator, so that a graph can also be prepared inside a compiled function.
LIBRARY.define("order_edges(Tensor edge_index, Tensor edge_type, SymInt nodes, SymInt relations) -> Tensor[]")
LIBRARY.impl("order_edges", _on_cpu, "CPU")
LIBRARY.impl("order_edges", by_sorting, "CompositeExplicitAutograd")
torch.library.register_fake("vrkernels::order_edges", _allocate, lib=LIBRARY)


def order_edges(
    edge_index: Tensor, edge_type: Tensor, nodes: int, relations: int
) -> tuple[Tensor, Ordering, Ordering, Ordering]:
    """The checked edges as int32 `[3, E]`, and their orderings by target, by source and by type."""
    order = by_sorting if is_exporting() else torch.ops.vrkernels.order_edges.default
    edges, *rest = order(edge_index, edge_type, nodes, relations)
    return edges, Ordering(*rest[:2]), Ordering(*rest[2:4]), Ordering(*rest[4:])
