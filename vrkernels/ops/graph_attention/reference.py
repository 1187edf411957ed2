from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..dropout import seeded_dropout
from ..masking import keep_rows


def count_loops(source: Tensor, target: Tensor) -> Any:
    """`min` would bound the sizes of an export, and PyTorch 2.11 cannot compile `sym_min` of plain ones."""
    sizes = source.shape[0], target.shape[0]
    is_symbolic = isinstance(sizes[0], torch.SymInt) or isinstance(sizes[1], torch.SymInt)
    return torch.sym_min(*sizes) if is_symbolic else min(sizes[0], sizes[1])


def _softmax_by_target(scores: Tensor, receiver: Tensor, nodes: int) -> Tensor:
    """A node whose scores are all `-inf` gets zeros."""
    lowest = scores.new_full((nodes, scores.shape[1]), torch.finfo(scores.dtype).min)
    top = lowest.scatter_reduce(0, receiver[:, None].expand_as(scores), scores.detach(), "amax")
    powers = (scores - top.index_select(0, receiver)).exp()
    total = torch.zeros_like(top).scatter_add(0, receiver[:, None].expand_as(scores), powers)
    return powers / total.masked_fill(total == 0, 1).index_select(0, receiver)


def graph_attention(
    source: Tensor,
    target: Tensor,
    weight: Tensor,
    edge_index: Tensor,
    *,
    bias: Tensor | None = None,
    edges: Tensor | None = None,
    edge_weight: Tensor | None = None,
    self_loops: bool = False,
    negative_slope: float = 0.2,
    dropout_p: float = 0.0,
    seed: Tensor | None = None,
    return_weights: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    edge_index = edge_index.long()
    used = None
    if self_loops:  # the given loops are masked and not removed, so that no size depends on the data
        node = torch.arange(count_loops(source, target), device=source.device)
        used = torch.cat([edge_index[0] != edge_index[1], torch.ones_like(node, dtype=torch.bool)])
        edge_index = torch.cat([edge_index, node.expand(2, -1)], 1)
    sender, receiver = edge_index.unbind()

    wide = torch.promote_types(source.dtype, torch.float32)
    sent = source.to(wide).index_select(0, sender)
    hidden = sent + target.to(wide).index_select(0, receiver)
    if edges is not None and edge_weight is not None:
        projected = F.linear(keep_rows(edges, used).to(wide), edge_weight.flatten(0, 1).to(wide))
        hidden = hidden + projected.view(hidden.shape)
    scores = (F.leaky_relu(hidden, negative_slope) * weight.to(wide)).sum(-1)
    if used is not None:
        scores = scores.masked_fill(~used[:, None], -torch.inf)

    share = keep_rows(_softmax_by_target(scores, receiver, target.shape[0]), used)
    if dropout_p:
        share = F.dropout(share, dropout_p) if seed is None else seeded_dropout(share, dropout_p, seed, 0)
    messages = (sent * share[..., None]).flatten(1)
    out = torch.zeros_like(target.flatten(1), dtype=wide, memory_format=torch.contiguous_format)
    out = out.scatter_add(0, receiver[:, None].expand_as(messages), messages).view(target.shape)
    out = (out if bias is None else out + bias).to(source.dtype)
    return (out, share.to(source.dtype)) if return_weights else out
