"""What `GATv2Conv` derives from where PyTorch Geometric is not installed."""

from torch import Tensor, nn

from ..ops.arguments import check_int
from .init import linear, reset_biases, reset_children, reset_weights, xavier, zeros


class _LazyLinear(nn.LazyLinear):
    def reset_parameters(self) -> None:
        if not self.has_uninitialized_params() and self.in_features:
            reset_weights(self.weight)
            reset_biases(self.bias)


def _projection(name: str, inputs: int, outputs: int, bias: bool) -> nn.Linear:
    return linear(inputs, outputs, bias) if check_int(name, inputs, -1) > 0 else _LazyLinear(outputs, bias)


class GATv2Parameters(nn.Module):
    """The options and parameters of that library's layer, under its names."""

    def __init__(
        self, in_channels: int | tuple[int, int], out_channels: int, heads: int, concat: bool,
        negative_slope: float, dropout: float, add_self_loops: bool, edge_dim: int | None,
        fill_value: float | Tensor | str, bias: bool, share_weights: bool, residual: bool,
    ) -> None:  # fmt: skip
        super().__init__()
        self.in_channels = in_channels
        self.out_channels = check_int("out_channels", out_channels, 1)
        self.heads = check_int("heads", heads, 1)
        self.concat = concat
        self.negative_slope = negative_slope
        self.dropout = dropout
        self.add_self_loops = add_self_loops
        self.edge_dim = edge_dim
        self.fill_value = fill_value
        self.share_weights = share_weights
        self.residual = residual

        senders, receivers = (in_channels, in_channels) if isinstance(in_channels, int) else in_channels
        all_heads = heads * out_channels
        out_width = all_heads if concat else out_channels
        self.lin_l = _projection("in_channels", senders, all_heads, bias)
        self.lin_r = self.lin_l if share_weights else _projection("in_channels", receivers, all_heads, bias)
        self.att = xavier(1, heads, out_channels)
        self.lin_edge = None if edge_dim is None else _projection("edge_dim", edge_dim, all_heads, False)
        self.res = _projection("in_channels", receivers, out_width, False) if residual else None
        self.bias = zeros(out_width) if bias else None

    def reset_parameters(self) -> None:
        reset_children(self)
        reset_weights(self.att)
        reset_biases(self.bias)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, heads={self.heads})"
