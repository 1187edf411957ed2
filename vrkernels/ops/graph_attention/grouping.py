"""The two orderings of graph attention, by PyTorch's sort. On the CPU, group_edges.cpp counts instead.

    ordering     rows     an edge's fields
    by target    N + 1    its source, its row, its number
    by source    S + 1    its row by target, its place by target, its number

The added self-loops are numbered after the given edges. The given loops that they replace lie in each
ordering's last row, which no kernel walks: removing them would make a size depend on the data.
"""

import torch
from torch import Tensor

from ..graphs.ordering import Ordering, sort_into_rows


def group_by_target(edge_index: Tensor, targets: int, loops: int) -> Ordering:
    source, row = edge_index.unbind()
    if loops:
        node = torch.arange(loops, dtype=edge_index.dtype, device=edge_index.device)
        row = torch.cat([row.masked_fill(source == row, targets), node])
        source = torch.cat([source, node])
    offsets, row, numbers = sort_into_rows(row, targets + 1)
    return Ordering(offsets, torch.stack([source[numbers], row, numbers.int()]))


def group_by_source(by_target: Tensor, sources: int, targets: int) -> Ordering:
    source, target, number = by_target.unbind()
    offsets, _, places = sort_into_rows(source.masked_fill(target == targets, sources), sources + 1)
    return Ordering(offsets, torch.stack([target[places], places.int(), number[places]]))
