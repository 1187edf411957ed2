"""A graph's edges, grouped so that a kernel can sum over each node's edges without atomics."""

from typing import NamedTuple

import torch
from torch import Tensor

MAX_SIZE = 2**31 - 2**16  # nodes, relations and edges; kernels round an edge's number up in 32 bits


class Ordering(NamedTuple):
    """The edges, grouped by one of their fields. A group is called a *row*.

    Attributes:
        offsets: int32 `[rows + 1]`, where each row's edges begin.
        edges: int32 `[3, E]`: two fields that the operator chooses, and the edge's number.
    """

    offsets: Tensor
    edges: Tensor


def sort_into_rows(keys: Tensor, rows: int, shift: int = 0) -> tuple[Tensor, Tensor, Tensor]:
    """The rows' offsets, the sorted keys, and the place that each had. A key's row is `key >> shift`."""
    keys, places = keys.sort(stable=True)
    bounds = torch.arange(rows + 1, device=keys.device, dtype=keys.dtype)
    offsets = torch.searchsorted(keys, bounds << shift if shift else bounds, out_int32=True)
    return offsets, keys, places
