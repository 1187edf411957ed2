"""Keeps the last few prepared graphs, for callers that pass the same edges to each layer in turn.

A graph is dropped with the tensors that it was made from, and is not used once they have changed.
"""

import weakref
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._torch_state import base_and_version, is_transformed, needs_dispatcher
from ..ops.propagate_relations import RelationGraph

MOST_GRAPHS = 4


class _Entry(NamedTuple):
    graph: RelationGraph
    versions: list[int]
    watchers: list[weakref.ref[Tensor]]  # each drops the entry when its tensor dies


_entries: dict[Hashable, _Entry] = {}  # the most recently used is last


def _prepare(edge_index: Tensor, edge_type: Tensor, nodes: int, relations: int) -> RelationGraph:
    return RelationGraph(edge_index.flip(0), edge_type, nodes, relations)


def _can_notice_changes(edge_index: Tensor, edge_type: Tensor) -> bool:
    if needs_dispatcher((edge_index, edge_type)) or is_transformed():
        return False
    if edge_index.is_cpu:
        return True
    # A replayed CUDA graph must sort whatever the tensors hold then.
    is_captured = edge_index.is_cuda and torch.cuda.is_current_stream_capturing()
    return not (is_captured or edge_index.is_inference() or edge_type.is_inference())


def _holds(graph: RelationGraph, edge_index: Tensor, edge_type: Tensor) -> bool:
    """This also sees writes through NumPy or `.data`, which PyTorch does not count."""
    same_ends = np.array_equal(graph.edge_index.numpy()[::-1], edge_index.numpy())
    return same_ends and np.array_equal(graph.edge_type.numpy(), edge_type.numpy())


def reversed_graph(edge_index: Tensor, edge_type: Tensor, nodes: int, relations: int) -> RelationGraph:
    """The graph whose edges go from `edge_index[1]` to `edge_index[0]`."""
    if not _can_notice_changes(edge_index, edge_type):
        return _prepare(edge_index, edge_type, nodes, relations)
    tensors = edge_index, edge_type
    states = [(each, 0) if each.is_inference() else base_and_version(each) for each in tensors]
    versions = [version for _, version in states]
    places = [(each.device, each.data_ptr(), each.shape, each.stride(), each.dtype) for each in tensors]
    key = (*places, nodes, relations)

    def drop(_: Any, entries: dict[Hashable, _Entry] = _entries) -> None:
        entries.pop(key, None)

    entry = _entries.pop(key, None)
    # Comparing values on a GPU would wait for it.
    if not entry or entry.versions != versions or (edge_index.is_cpu and not _holds(entry.graph, *tensors)):
        graph = _prepare(edge_index, edge_type, nodes, relations)
        entry = _Entry(graph, versions, [weakref.ref(base, drop) for base, _ in states])
    _entries[key] = entry
    for oldest in list(_entries)[:-MOST_GRAPHS]:
        _entries.pop(oldest, None)
    return entry.graph
