"""GATv2 (Brody et al., ICLR 2022) on a list of edges, in the place of PyTorch Geometric's layer.

That library's `to_hetero` and explainers know a layer by its class. So where it is installed, ours derives
from its own, and `vrkernels.nn` imports this file only when `GATv2Conv` is first asked for.
"""

import importlib.util
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor, nn

from .._torch_state import has_hooks
from ..ops.arguments import Arguments, check_tensor
from ..ops.graph_attention import graph_attention
from ..ops.graph_attention.reference import count_loops
from ..ops.project_nodes import project_nodes
from .init import Device, is_plain
from .self_loops import with_loop_features, without_replaced_loops

_HAS_GEOMETRIC = importlib.util.find_spec("torch_geometric") is not None
if TYPE_CHECKING or not _HAS_GEOMETRIC:
    from .gat_parameters import GATv2Parameters as _Base
    from .init import Linear as _Linear
else:
    from torch_geometric.nn import GATv2Conv as _Base
    from torch_geometric.nn import Linear as _Linear
    from torch_geometric.nn import MessagePassing

# The steps of message passing, which the fused operator does not take one by one.
_STEPS = ("edge_update", "message", "aggregate", "update")
_HOOKS = tuple(
    f"_{step}_forward_{kind}"
    for step in ("propagate", "edge_update", "message", "aggregate")
    for kind in ("pre_hooks", "hooks")
)


def _is_plain(layer: nn.Module) -> bool:
    """A lazy layer is not, until its first call."""
    is_theirs = type(layer).forward is _Linear.forward and "forward" not in layer.__dict__
    return is_plain(layer) or (is_theirs and not has_hooks(layer))


def _project(x: Tensor, *layers: Any) -> Sequence[Tensor]:
    if all(map(_is_plain, layers)):
        return project_nodes(x, [(layer.weight, layer.bias) for layer in layers])
    return [layer(x) for layer in layers]


class GATv2Conv(_Base):
    """`torch_geometric.nn.GATv2Conv` on `vrkernels.graph_attention`: its arguments, call and `state_dict()`.

    It also works without that library. With it, a call that needs each edge's message runs on that library's
    code: under an explainer or a hook on message passing, with a sparse matrix for `edge_index`, with
    another `aggr` or `flow`, or in a subclass that changes a step.

    Args:
        in_channels: the width of a node, or of a source and of a target. -1 takes it from the first call.
        out_channels: the width of one head's output.
        concat: join the heads' outputs; otherwise average them.
        dropout: on the attention weights, in training.
        add_self_loops: replace the given self-loops by one for each node.
        edge_dim: the width of `edge_attr`.
        fill_value: the features of an added loop: a number, a tensor, or how to reduce those of the node's
            incoming edges (`mean`, `add`, `min`, `max` or `mul`).
        share_weights: project both ends of an edge alike.
        residual: add a projection of the targets.
        device, dtype: of the parameters.
    """

    # PyTorch Geometric would look for these in the source, where two classes of one name confuse it.
    edge_updater_type: ClassVar = {"x": "PairTensor", "edge_attr": "OptTensor"}
    propagate_type: ClassVar = {"x": "PairTensor", "alpha": "Tensor"}

    if _HAS_GEOMETRIC and not TYPE_CHECKING:
        # Building its own layer replaces the inherited ones by generated code, which explainers cannot use.
        propagate = MessagePassing.propagate
        edge_updater = MessagePassing.edge_updater

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        heads: int = 1,
        concat: bool = True,
        negative_slope: float = 0.2,
        dropout: float = 0.0,
        add_self_loops: bool = True,
        edge_dim: int | None = None,
        fill_value: float | Tensor | str = "mean",
        bias: bool = True,
        share_weights: bool = False,
        residual: bool = False,
        *,
        device: Device = None,
        dtype: torch.dtype | None = None,
        **kwargs: Any,
    ) -> None:
        with torch.device(torch.get_default_device() if device is None else device):
            super().__init__(
                in_channels, out_channels, heads, concat, negative_slope, dropout, add_self_loops,
                edge_dim, fill_value, bias, share_weights, residual, **kwargs,
            )  # fmt: skip
        if device is not None or dtype is not None:
            self.to(device=device, dtype=dtype)  # a lazy weight ignores the default device

    def forward(
        self,
        x: Tensor | tuple[Tensor, Tensor],
        edge_index: Tensor,
        edge_attr: Tensor | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        """Each node attends to the nodes that have an edge to it.

        Args:
            x: `[N, in_channels]`, or the sources and the targets of a bipartite graph.
            edge_index: `[2, E]`: sources, then targets.
            edge_attr: `[E, edge_dim]`, or `[E]` for one feature.
            return_attention_weights: also return `(edge_index, weights [edges, heads])`, with the
                self-loops as they were used. Their number depends on the data, so a GPU is waited for.

        Returns:
            `[N, heads * out_channels]`, or without `concat` `[N, out_channels]`.
        """
        if _HAS_GEOMETRIC and self._needs_messages(edge_index):
            return super().forward(x, edge_index, edge_attr, return_attention_weights)
        check_tensor("edge_index", edge_index)
        if hasattr(edge_index, "as_tensor"):  # an `EdgeIndex`
            edge_index = edge_index.as_tensor()
        senders, receivers = (x, x) if isinstance(x, Tensor) else x
        for nodes in (senders,) if senders is receivers else (senders, receivers):
            Arguments("x", nodes).floats("x", nodes, "nodes", "in_channels")

        # In the order of PyTorch Geometric, in which lazy layers draw their weights.
        residual = None if self.res is None else _project(receivers, self.res)[0]
        source, target = self._project_ends(x)
        loops = count_loops(source, target) if self.add_self_loops else 0
        edges, edge_weight = self._edge_term(edge_index, edge_attr, loops)
        fused_bias = self.bias.view(self.heads, -1) if self.concat and self.bias is not None else None
        attended = graph_attention(
            source, target, self.att.squeeze(0), edge_index,
            bias=fused_bias, edges=edges, edge_weight=edge_weight, self_loops=self.add_self_loops,
            negative_slope=self.negative_slope, dropout_p=self.dropout if self.training else 0.0,
            return_weights=bool(return_attention_weights),
        )  # fmt: skip
        out, weights = attended if return_attention_weights else (attended, None)

        out = out.flatten(1) if self.concat else out.mean(1)
        if residual is not None:
            out = out + residual
        if self.bias is not None:
            # Under autocast, PyTorch Geometric's result takes the bias's dtype.
            out = out + self.bias if fused_bias is None else out.to(self.bias.dtype)
        if weights is None:
            return out
        if self.add_self_loops:
            edge_index, weights = without_replaced_loops(edge_index, weights, loops)
        return out, (edge_index, weights)

    def _project_ends(self, x: Tensor | tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        """The sources and the targets, each `[nodes, heads, out_channels]`."""
        if not isinstance(x, Tensor):
            ends: Sequence[Tensor] = [*_project(x[0], self.lin_l), *_project(x[1], self.lin_r)]
        elif self.share_weights:
            ends = _project(x, self.lin_l)
        else:
            ends = _project(x, self.lin_l, self.lin_r)
        by_head = [torch.unflatten(end, 1, (self.heads, self.out_channels)) for end in ends]
        return by_head[0], by_head[-1]

    def _needs_messages(self: Any, edge_index: Any) -> bool:
        is_list = isinstance(edge_index, Tensor) and edge_index.layout == torch.strided
        is_matrix = not is_list and hasattr(edge_index, "to_dense")
        if is_matrix or self.explain or self.aggr not in ("sum", "add") or self.flow != "source_to_target":
            return True
        if any(getattr(self, name) for name in _HOOKS):
            return True
        return any(getattr(type(self), step) is not getattr(_Base, step) for step in _STEPS)

    def _edge_term(
        self, edge_index: Tensor, edge_attr: Tensor | None, loops: int
    ) -> tuple[Tensor | None, Tensor | None]:
        """The operator's `edges` and `edge_weight`."""
        if edge_attr is None:
            return None, None
        if self.lin_edge is None:
            raise ValueError("edge_attr was given to a layer that was built without edge_dim")
        check = Arguments("edge_index", edge_index)
        check.integers("edge_index", edge_index, 2, "E")
        check_tensor("edge_attr", edge_attr)
        edges = edge_attr[:, None] if edge_attr.dim() == 1 else edge_attr
        check.shaped("edge_attr", edges, "E", "edge_dim")
        if self.add_self_loops:
            edges = with_loop_features(edges, edge_index, loops, self.fill_value)
        if _is_plain(self.lin_edge):
            weight = self.lin_edge.weight
            check.shaped("edge_attr", edges, "edges", weight.shape[1])
        else:  # a hook or an adapter acts only if the layer is called
            edges = self.lin_edge(edges)
            weight = torch.eye(edges.shape[1], dtype=edges.dtype, device=edges.device)
        return edges, weight.unflatten(0, (self.heads, self.out_channels))
