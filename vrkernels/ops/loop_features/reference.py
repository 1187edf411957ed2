import torch
from torch import Tensor

from ..masking import keep_rows


def _reduce_rows(features: Tensor, row: Tensor, rows: int, reduction: str) -> Tensor:
    """A row with no edge gives zero, or for a product one."""
    start = features.new_full((rows, features.shape[1]), float(reduction == "prod"))
    index = row[:, None].expand_as(features)
    if reduction not in ("sum", "mean"):
        return start.scatter_reduce(0, index, features, reduction, include_self=reduction == "prod")
    # Each of these adds in a fixed order on its own device only.
    if features.is_cpu:
        total = start.scatter_add(0, index, features)
    else:
        total = start.index_put((row,), features, accumulate=True)
    if reduction == "sum":
        return total
    return total / row.new_zeros(rows).scatter_add(0, row, torch.ones_like(row)).clamp(min=1)[:, None]


def loop_features(features: Tensor, edge_index: Tensor, loops: int, reduction: str) -> Tensor:
    source, target = edge_index.long().unbind()
    # An index out of range is for `graph_attention` to refuse.
    counts = (source != target) & (target >= 0) & (target < loops)
    wide = keep_rows(features, counts).to(torch.promote_types(features.dtype, torch.float32))
    reduced = _reduce_rows(wide, torch.where(counts, target, loops), loops + 1, reduction)
    return torch.cat([features, reduced[:-1].to(features.dtype)])
