"""The walk of the soft-path model, as a module."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..ops.arguments import check_choice, check_int
from ..ops.propagate import check_norm, for_each_step, norm_names
from ..ops.soft_path import ACTIVATIONS, soft_path
from .init import Device, Factory, reset_biases, reset_weights, xavier, zeros


class SoftPath(nn.Module):
    """Moves mass along a graph's edges, step by step; owns the edge scorer of `soft_path`.

    Args:
        hidden: h, the hidden units of the scorer.
        steps: T - 1, the number of moves after the start.
        edge_dim: E, the features of an edge, or zero for none.
        norm, activation: as in `soft_path`.
        tied: use one scorer for all steps.
        device, dtype: of the parameters.
    """

    def __init__(
        self,
        hidden: int,
        steps: int,
        *,
        edge_dim: int = 0,
        norm: str | Sequence[str] = "softmax",
        activation: str = "tanh",
        tied: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        factory = Factory(device=device, dtype=dtype)
        check_choice("activation", activation, ACTIVATIONS)
        hidden = check_int("hidden", hidden, 1)
        edge_dim = check_int("edge_dim", edge_dim, 0)
        self.steps = check_int("steps", steps, 0)
        self.norm = norm_names(for_each_step(check_norm(norm, steps), steps))
        self.activation = activation
        scorers = 1 if tied else steps
        # [scorers, hidden], each row initialised as a layer with one output.
        self.weight = nn.Parameter(xavier(scorers, 1, hidden, **factory).detach()[:, 0])
        self.bias = zeros(scorers, **factory)
        self.edge_weight = xavier(scorers, hidden, edge_dim, **factory) if edge_dim else None

    def reset_parameters(self) -> None:
        reset_weights(self.weight[:, None], self.edge_weight)
        reset_biases(self.bias)

    def forward(
        self,
        start: Tensor,
        source: Tensor,
        target: Tensor,
        edges: Tensor | None = None,
        *,
        mask: Tensor | None = None,
        edge_mask: Tensor | None = None,
    ) -> Tensor:
        """`start [B, N]`, `source` and `target [B, steps, N, hidden]` give `[B, steps + 1, N]`."""
        edge_weight = self.edge_weight
        return soft_path(
            start,
            source,
            target,
            self.weight.expand(self.steps, -1),
            self.bias.expand(self.steps),
            edges=edges,
            edge_weight=None if edge_weight is None else edge_weight.expand(self.steps, -1, -1),
            mask=mask,
            edge_mask=edge_mask,
            norm=self.norm,
            activation=self.activation,
        )

    def extra_repr(self) -> str:
        return f"norm={self.norm}, activation={self.activation}"
