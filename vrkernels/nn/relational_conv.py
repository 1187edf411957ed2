"""The layer of Neural Bellman-Ford Networks (NBFNet; Zhu et al., 2021), as a module."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from ..ops.arguments import Arguments, check_choice, check_int
from ..ops.propagate_relations import MESSAGES, REDUCTIONS, RelationGraph, check_graph, propagate_relations
from .init import Device, Factory, Linear, reset_children

_PNA_FEATURES = 12  # a mean, maximum, minimum and deviation, each at three scales
_LEAST_VARIANCE = 1e-6
_LEAST_SCALE = 1e-2


class RelationalConv(nn.Module):
    """One Bellman-Ford step: each node reduces its edges' messages together with its `boundary` state.

    A linear layer then takes the old state and that result. The state-dict keys are those of
    `GeneralizedRelationalConv` in ULTRA.

    Args:
        in_dim, out_dim: the widths of a node.
        num_relations: the types of edge, inverses included.
        query_dim: if given, relation vectors are projected from each sample's query. Otherwise all
            samples share one embedding.
        message: `multiply` (DistMult) or `add` (TransE).
        reduce: `sum`, `mean`, `max`, `min`, or `pna` for principal neighbourhood aggregation.
        layer_norm: normalise before the activation.
        activation: a function, or None.
        device, dtype: of the parameters.
    """

    def __init__(
        self,
        in_dim: int,
        out_dim: int,
        num_relations: int,
        *,
        query_dim: int | None = None,
        message: str = "multiply",
        reduce: str = "sum",
        layer_norm: bool = True,
        activation: Callable[[Tensor], Tensor] | None = torch.relu,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        factory = Factory(device=device, dtype=dtype)
        check_choice("message", message, MESSAGES)
        check_choice("reduce", reduce, (*REDUCTIONS, "pna"))
        if activation is not None and not callable(activation):
            raise TypeError(f"activation must be a function or None, not {activation!r}")
        self.in_dim = check_int("in_dim", in_dim, 1)
        self.out_dim = check_int("out_dim", out_dim, 1)
        self.num_relations = check_int("num_relations", num_relations, 1)
        self.query_dim = None if query_dim is None else check_int("query_dim", query_dim, 1)
        self.message = message
        self.reduce = reduce
        self.activation = activation
        self.layer_norm = nn.LayerNorm(out_dim, **factory) if layer_norm else None
        reduced = _PNA_FEATURES if reduce == "pna" else 1
        self.linear = Linear((1 + reduced) * in_dim, out_dim, **factory)
        if query_dim is None:
            self.relation = nn.Embedding(num_relations, in_dim, **factory)
        else:
            self.relation_linear = Linear(query_dim, num_relations * in_dim, **factory)

    def reset_parameters(self) -> None:
        reset_children(self)

    def forward(
        self,
        x: Tensor,
        graph: RelationGraph,
        boundary: Tensor,
        query: Tensor | None = None,
        edge_weight: Tensor | None = None,
    ) -> Tensor:
        """Gives `[B, N, out_dim]`.

        Args:
            x, boundary: `[B, N, in_dim]`, the states now and before the first layer.
            graph: has the N nodes.
            query: `[B, query_dim]`, if the layer has that width.
            edge_weight: `[E]`.
        """
        check_graph(graph)
        if graph.num_relations != self.num_relations:
            raise ValueError(f"graph has {graph.num_relations} relations, and the layer {self.num_relations}")
        check = Arguments("x", x)
        check.floats("x", x, "B", graph.num_nodes, self.in_dim)
        check.floats("boundary", boundary, "B", graph.num_nodes, self.in_dim)
        if self.query_dim is None:
            relation = self.relation(torch.arange(self.num_relations, device=x.device))[None]
        elif query is None:
            raise ValueError("query must be given, as the layer has a query_dim")
        else:
            check.floats("query", query, "B", self.query_dim)
            relation = self.relation_linear(query).unflatten(1, (self.num_relations, self.in_dim))

        send = partial(propagate_relations, graph=graph, edge_weight=edge_weight, message=self.message)
        # The boundary is one more message. A hub's count would overflow 16 bits.
        messages = (graph.in_degree[:, None] + 1).to(torch.promote_types(x.dtype, torch.float32))
        if self.reduce == "pna":
            update = self._principal_aggregates(send, x, relation, boundary, messages)
        else:
            update = _reduced(self.reduce, send, x, relation, boundary, messages)
        out = self.linear(torch.cat([x, update.to(x.dtype)], -1))
        if self.layer_norm is not None:
            out = self.layer_norm(out)
        return out if self.activation is None else self.activation(out)

    def _principal_aggregates(
        self, send: Callable[..., Tensor], x: Tensor, relation: Tensor, boundary: Tensor, messages: Tensor
    ) -> Tensor:
        mean, largest, smallest = (
            _reduced(name, send, x, relation, boundary, messages) for name in ("mean", "max", "min")
        )
        mean_square = _reduced("mean", send, x.square(), relation.square(), boundary.square(), messages)
        if self.message == "add":  # (x + r)² = x² + r² + 2 x r
            mean_square = mean_square + 2 * send(x, relation, message="multiply") / messages
        deviation = (mean_square - mean.square()).clamp(min=_LEAST_VARIANCE).sqrt()
        features = torch.stack([mean, largest, smallest, deviation], -1).flatten(-2)
        scale = messages.log()
        scale = scale / scale.mean().clamp(min=torch.finfo(scale.dtype).tiny)
        scales = torch.stack([torch.ones_like(scale), scale, 1 / scale.clamp(min=_LEAST_SCALE)], -1)
        return (features[..., None] * scales).flatten(-2)

    def extra_repr(self) -> str:
        sizes = f"{self.in_dim}, {self.out_dim}, num_relations={self.num_relations}"
        return f"{sizes}, message={self.message!r}, reduce={self.reduce!r}"


def _reduced(
    reduce: str, send: Callable[..., Tensor], x: Tensor, relation: Tensor, boundary: Tensor, messages: Tensor
) -> Tensor:
    """Over each node's edges and its boundary state. `messages [N, 1]` counts both."""
    if reduce in ("sum", "mean"):
        total = send(x, relation) + boundary
        return total if reduce == "sum" else total / messages
    extreme = torch.maximum if reduce == "max" else torch.minimum
    return torch.where(messages > 1, extreme(send(x, relation, reduce=reduce), boundary), boundary)
