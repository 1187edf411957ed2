"""GATv2 (Brody et al., ICLR 2022) on adjacency matrices."""

import torch
from torch import Tensor, nn

from ..ops.additive_attention import additive_attention
from ..ops.arguments import Arguments, check_int, check_probability, check_slope, check_tensor
from ..ops.masking import keep_rows
from .attention import join_heads, split_heads
from .init import (
    Device,
    Factory,
    is_plain,
    linear,
    reset_biases,
    reset_children,
    reset_weights,
    xavier,
    zeros,
)
from .self_loops import reduction_of, with_diagonal_features


class DenseGATv2(nn.Module):
    """PyTorch Geometric's `GATv2Conv` for a batch of padded graphs, storing nothing of edges times channels.

    The arguments and the keys of `state_dict()` are that layer's, so either loads the other's
    weights. Bipartite graphs are not supported.

    Args:
        in_channels: the width of a node.
        out_channels: the width of one head's output.
        concat: join the heads' outputs; otherwise average them.
        dropout: on the attention weights, in training.
        add_self_loops: let each node attend to itself.
        edge_dim: the width of `edge_attr`.
        fill_value: the features of a self-loop, as in `GATv2Conv`.
        share_weights: project both ends of an edge alike.
        residual: add a projection of the input.
        device, dtype: of the parameters.
    """

    # For modules that were pickled without these options.
    edge_dim: int | None = None
    fill_value: float | Tensor | str = "mean"

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        heads: int = 1,
        concat: bool = True,
        negative_slope: float = 0.2,
        dropout: float = 0.0,
        add_self_loops: bool = True,
        edge_dim: int | None = None,
        fill_value: float | Tensor | str = "mean",
        *,
        bias: bool = True,
        share_weights: bool = False,
        residual: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        factory = Factory(device=device, dtype=dtype)
        self.in_channels = check_int("in_channels", in_channels, 1)
        self.out_channels = check_int("out_channels", out_channels, 1)
        self.heads = check_int("heads", heads, 1)
        self.concat = concat
        self.negative_slope = check_slope(negative_slope)
        self.dropout = check_probability("dropout", dropout)
        self.add_self_loops = add_self_loops
        self.edge_dim = None if edge_dim is None else check_int("edge_dim", edge_dim, 1)
        if isinstance(fill_value, str):
            reduction_of(fill_value)
        self.fill_value = fill_value
        self.share_weights = share_weights

        # These attributes have PyTorch Geometric's names, which are the state dict's keys.
        all_heads = self.heads * self.out_channels
        out_width = all_heads if concat else self.out_channels
        self.lin_l = linear(self.in_channels, all_heads, bias, **factory)  # of the nodes that send
        self.lin_r = self.lin_l if share_weights else linear(self.in_channels, all_heads, bias, **factory)
        self.att = xavier(1, self.heads, self.out_channels, **factory)
        if self.edge_dim is not None:
            self.lin_edge = linear(self.edge_dim, all_heads, bias=False, **factory)
        self.res = linear(self.in_channels, out_width, bias=False, **factory) if residual else None
        self.bias = zeros(out_width, **factory) if bias else None

    def reset_parameters(self) -> None:
        reset_children(self)
        reset_weights(self.att)
        reset_biases(self.bias)

    def forward(
        self,
        x: Tensor,
        adj: Tensor,
        mask: Tensor | None = None,
        edge_attr: Tensor | None = None,
        *,
        return_weights: bool = False,
    ) -> Tensor | tuple[Tensor, Tensor]:
        """Each node attends to the nodes that have an edge to it.

        Args:
            x: `[B, N, in_channels]`.
            adj: `[B, N, N]`, or `[N, N]` for all graphs, indexed from, to, as `to_dense_adj` makes
                it. Any value but zero is one edge.
            mask: bool `[B, N]`, True for real nodes, as `to_dense_batch` makes it.
            edge_attr: `[B, N, N, edge_dim]`, or without B, indexed as `adj`. Where there is no edge it
                may hold anything.

        Returns:
            `[B, N, heads * out_channels]`, or without `concat` `[B, N, out_channels]`; zero at
            masked nodes. With `return_weights`, also `[B, heads, N, N]`, indexed as `adj`.
        """
        check = Arguments("x", x)
        x = check.floats("x", x, "B", "N", self.in_channels)
        mask = check.mask("mask", mask, "B", "N")
        check_tensor("adj", adj)
        edges = adj.bool()
        check.mask("adj", edges, *(("N", "N") if adj.dim() == 2 else ("B", "N", "N")))

        x = keep_rows(x, mask)
        senders = split_heads(self.lin_l(x), self.heads)
        receivers = senders if self.share_weights else split_heads(self.lin_r(x), self.heads)
        incoming = self._incoming(edges.expand(x.shape[0], -1, -1), mask)
        features, edge_weight = self._edge_term(check, edge_attr, incoming)
        attended = additive_attention(  # type: ignore[call-overload]
            receivers,
            senders,
            self.att[0],
            senders,
            mask=incoming,
            edges=features,
            edge_weight=edge_weight,
            activation="leaky_relu",
            negative_slope=self.negative_slope,
            dropout_p=self.dropout if self.training else 0.0,
            return_weights=return_weights,
        )
        by_head = attended[0] if return_weights else attended
        out = join_heads(by_head) if self.concat else by_head.mean(1)
        if self.res is not None:
            out = out + self.res(x)
        if self.bias is not None:
            out = out + self.bias.to(out.dtype)
        out = keep_rows(out, mask)
        return (out, attended[1].mT) if return_weights else out

    def _incoming(self, edges: Tensor, mask: Tensor | None) -> Tensor:
        """The attention's mask, which is indexed to, from."""
        incoming = edges.mT.contiguous()
        if self.add_self_loops:
            node = torch.arange(edges.shape[1], device=edges.device)
            incoming = incoming | (node[:, None] == node)
        return incoming if mask is None else incoming & mask[:, :, None] & mask[:, None]

    def _edge_term(
        self, check: Arguments, edge_attr: Tensor | None, incoming: Tensor
    ) -> tuple[Tensor | None, Tensor | None]:
        """The attention's `edges` and `edge_weight`."""
        if edge_attr is None:
            return None, None
        if self.edge_dim is None:
            raise ValueError("edge_attr was given to a layer that was built without edge_dim")
        check_tensor("edge_attr", edge_attr)
        batch = () if edge_attr.dim() == 3 else ("B",)
        edge_attr = check.floats("edge_attr", edge_attr, *batch, "N", "N", self.edge_dim)
        features = edge_attr.expand(*incoming.shape, -1).transpose(1, 2)
        if self.add_self_loops:
            features = with_diagonal_features(features, incoming, self.fill_value)
        if is_plain(self.lin_edge):
            weight: Tensor = self.lin_edge.weight
        else:  # a hook or an adapter acts only if the layer is called
            features = self.lin_edge(keep_rows(features, incoming))
            weight = torch.eye(features.shape[-1], dtype=features.dtype, device=features.device)
        return features, weight.unflatten(0, (self.heads, self.out_channels))

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, heads={self.heads}"
