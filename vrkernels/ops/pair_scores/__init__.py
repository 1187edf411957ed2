"""The pairwise core's scores on their own: for pointer networks, link prediction and relation networks."""

from typing import NamedTuple

from torch import Tensor

from ...backends import choose_backend
from ..arguments import Arguments, check_choice, check_slope, check_together
from ..pairwise import ACTIVATIONS, Pairs, activation_name
from ..registry import register
from . import reference


class Inputs(NamedTuple):
    a: Tensor  # [B, N, h]
    b: Tensor  # [B, S, h]
    weight: Tensor  # [h]
    edges: Tensor | None  # [B, N, S, E]
    edge_weight: Tensor | None  # [h, E]
    relu: bool  # otherwise tanh
    negative_slope: float  # zero for a plain ReLU

    def pairs(self) -> Pairs:
        """As one step."""
        return Pairs(
            self.a[:, None], self.b[:, None], self.weight[None],
            edges=self.edges, edge_weight=None if self.edge_weight is None else self.edge_weight[None],
            relu=self.relu, negative_slope=self.negative_slope,
        )  # fmt: skip

    def on_reference(self) -> tuple[Tensor]:
        scores = reference.pair_scores(
            self.a, self.b, self.weight, activation=activation_name(self.relu, self.negative_slope),
            edges=self.edges, edge_weight=self.edge_weight, negative_slope=self.negative_slope,
        )  # fmt: skip
        return (scores,)


_fused = register(__name__, Inputs)


def pair_scores(
    a: Tensor,
    b: Tensor,
    weight: Tensor,
    *,
    activation: str = "tanh",
    edges: Tensor | None = None,
    edge_weight: Tensor | None = None,
    negative_slope: float = 0.2,
) -> Tensor:
    """Score every pair by `weight · activation(a[i] + b[j] + edge_weight @ edges[i, j])`.

    The hidden units `[B, N, S, h]` are never stored.

    Args:
        a: `[B, N, h]`.
        b: `[B, S, h]`.
        weight: `[h]`.
        activation: `tanh`, `relu` or `leaky_relu`.
        edges: `[B, N, S, E]`, the features of each pair.
        edge_weight: `[h, E]`, given together with `edges`.
        negative_slope: of `leaky_relu`.

    Returns:
        `[B, N, S]`.
    """
    check_choice("activation", activation, ACTIVATIONS)
    negative_slope = check_slope(negative_slope)
    check_together(edges=edges, edge_weight=edge_weight)
    check = Arguments("a", a)
    a = check.floats("a", a, "B", "N", "h")
    b = check.floats("b", b, "B", "S", "h")
    weight = check.floats("weight", weight, "h")
    edges = check.optional("edges", edges, "B", "N", "S", "E")
    edge_weight = check.optional("edge_weight", edge_weight, "h", "E")

    B, N, h = a.shape
    in_a_sample = N * b.shape[1]
    E = 0 if edges is None else edges.shape[3]
    sizes = {
        "pairs": B * in_a_sample,
        "h": h,
        "E": E,
        "units": B * in_a_sample * h,
        "sample_units": in_a_sample * h,
    }
    backend = choose_backend("pair_scores", check.device, check.dtype, **sizes)
    if backend == "reference":
        with check.without_autocast():
            return reference.pair_scores(
                a, b, weight, activation=activation, edges=edges, edge_weight=edge_weight,
                negative_slope=negative_slope,
            )  # fmt: skip
    slope = negative_slope if activation == "leaky_relu" else 0.0
    return _fused(a, b, weight, edges, edge_weight, activation != "tanh", slope, backend)[0]
