"""The self-loops that the GATv2 layers add, as PyTorch Geometric's `add_self_loops` defines them."""

import torch
from torch import Tensor

from ..ops.arguments import check_choice
from ..ops.loop_features import loop_features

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


def with_loop_features(features: Tensor, edge_index: Tensor, loops: int, fill_value: FillValue) -> Tensor:
    """`features [E, F]`, and then those of the added loops. The given loops count for nothing."""
    if not isinstance(fill_value, str):
        return torch.cat([features, constant_features(fill_value, features, loops, features.shape[1])])
    return loop_features(features, edge_index, loops, reduction_of(fill_value))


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
