from typing import Any

import torch
from torch import Tensor

from .graph import RelationGraph

_SCATTERED = {"max": "amax", "min": "amin"}


class _WithGradientOf(torch.autograd.Function):
    """The first tensor's values and the second's gradient. `a + (b - b.detach())` would spoil an infinity."""

    generate_vmap_rule = True

    @staticmethod
    def forward(values: Tensor, _: Tensor) -> Tensor:
        return values.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        return None, grad


def propagate_edges(
    x: Tensor,
    relation: Tensor,
    edges: Tensor,
    edge_weight: Tensor | None,
    message: str,
    reduce: str,
    ties_share: bool = True,
) -> Tensor:
    """`edges [3, E]` holds sources, targets and types."""
    source, target, kind = edges.long().unbind()  # with int32, PyTorch takes up to 16 times as long
    wide = torch.promote_types(x.dtype, torch.float32)
    states = x.to(wide)
    along_edges = (-1, *[1] * (x.dim() - 2))
    combine = torch.mul if message == "multiply" else torch.add
    sent = combine(states.index_select(1, source), relation.to(wide).index_select(1, kind))
    if edge_weight is not None:
        sent = sent * edge_weight.to(wide).view(along_edges)
    if reduce == "sum":
        return torch.zeros_like(states).index_add(1, target, sent).to(x.dtype)
    degree = target.new_zeros(x.shape[1]).index_add(0, target, torch.ones_like(target)).view(along_edges)
    if reduce == "mean":
        return (torch.zeros_like(states).index_add(1, target, sent) / degree.clamp(min=1)).to(x.dtype)
    # PyTorch's backward counts the start as a tie if it equals the result, which NaN never does.
    start = torch.full_like(states, torch.nan)
    index = target.view(along_edges).expand_as(sent)
    compared = sent if ties_share else sent.detach()
    extreme = start.scatter_reduce(1, index, compared, _SCATTERED[reduce], include_self=False)
    if not ties_share:
        wins = compared == extreme.index_select(1, target)
        extreme = _WithGradientOf.apply(extreme, torch.zeros_like(states).index_add(1, target, sent * wins))
    return torch.where(degree > 0, extreme, 0).to(x.dtype)


def propagate_relations(
    x: Tensor,
    relation: Tensor,
    graph: RelationGraph,
    *,
    edge_weight: Tensor | None = None,
    message: str = "multiply",
    reduce: str = "sum",
) -> Tensor:
    return propagate_edges(x, relation, graph.edges, edge_weight, message, reduce)
