"""The self-loops that the GATv2 layers add, as PyTorch Geometric's `add_self_loops` defines them."""

import torch
from torch import Tensor

from ..ops.arguments import check_choice
from ..ops.masking import keep_rows

FillValue = float | Tensor | str | None
_REDUCTIONS = {"add": "sum", "sum": "sum", "mean": "mean", "mul": "prod"}
_REDUCTIONS |= {"min": "amin", "amin": "amin", "max": "amax", "amax": "amax"}


def reduction_of(fill_value: str) -> str:
    check_choice("fill_value", fill_value, _REDUCTIONS)
    return _REDUCTIONS[fill_value]


def constant_features(fill_value: float | Tensor | None, like: Tensor, *shape: int) -> Tensor:
    if isinstance(fill_value, Tensor):
        return fill_value.to(like).expand(shape)
    return like.new_full(shape, 1.0 if fill_value is None else fill_value)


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


def with_loop_features(features: Tensor, edge_index: Tensor, loops: int, fill_value: FillValue) -> Tensor:
    """`features [E, F]`, and then those of the added loops. The given loops count for nothing."""
    if not isinstance(fill_value, str):
        return torch.cat([features, constant_features(fill_value, features, loops, features.shape[1])])
    source, target = edge_index.long().unbind()
    # An index out of range is for the operator to refuse.
    counts = (source != target) & (target >= 0) & (target < loops)
    wide = keep_rows(features, counts).to(torch.promote_types(features.dtype, torch.float32))
    reduced = _reduce_rows(wide, torch.where(counts, target, loops), loops + 1, reduction_of(fill_value))
    return torch.cat([features, reduced[:-1].to(features.dtype)])


def without_replaced_loops(edge_index: Tensor, weights: Tensor, loops: int) -> tuple[Tensor, Tensor]:
    """The edges that were used, and their rows of `weights [E + loops, H]`."""
    node = torch.arange(loops, dtype=edge_index.dtype, device=edge_index.device)
    used = torch.cat([edge_index[0] != edge_index[1], torch.ones_like(node, dtype=torch.bool)])
    return torch.cat([edge_index, node.expand(2, -1)], 1)[:, used], weights[used]


def _reduce_incoming(features: Tensor, incoming: Tensor, reduction: str) -> Tensor:
    neutral = {"prod": 1.0, "amax": -torch.inf, "amin": torch.inf}.get(reduction, 0.0)
    real = features.masked_fill(~incoming[..., None], neutral)
    degree = incoming.sum(2, keepdim=True)
    if reduction == "mean":
        return real.sum(2) / degree.clamp(min=1)
    reduced = getattr(real, reduction)(2)
    return reduced if reduction == "prod" else reduced.masked_fill(degree == 0, 0)


def with_diagonal_features(features: Tensor, incoming: Tensor, fill_value: FillValue) -> Tensor:
    """`with_loop_features` for `features [B, to, from, F]`, of the edges that `incoming` marks."""
    B, N, _, width = features.shape
    if not N:
        return features
    node = torch.arange(N, device=features.device)
    is_loop = node[:, None] == node
    if isinstance(fill_value, str):
        loops = _reduce_incoming(features, incoming & ~is_loop, reduction_of(fill_value))
    else:
        loops = constant_features(fill_value, features, B, N, width)
    return torch.where(is_loop[..., None], loops[:, :, None].to(features.dtype), features)
