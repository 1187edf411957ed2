"""Soft paths through a scene graph (Haurilet et al., CVPR 2019)."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from ...backends import choose_backend
from ..arguments import Arguments, check_choice, check_together
from ..pairwise import Pairs
from ..propagate import NORMS, check_norm
from ..propagate import Inputs as Walk
from ..registry import register
from . import reference

ACTIVATIONS = ("tanh", "relu")


class Inputs(NamedTuple):
    start: Tensor
    source: Tensor
    target: Tensor
    weight: Tensor
    bias: Tensor
    edges: Tensor | None
    edge_weight: Tensor | None
    mask: Tensor | None
    edge_mask: Tensor | None
    norms: list[int]
    relu: bool

    def pairs(self) -> Pairs:
        ends = self.source, self.target, self.weight, self.mask, self.mask
        return Pairs(*ends, self.edges, self.edge_weight, self.edge_mask, self.relu)

    def walk(self, scores: Tensor) -> Walk:
        return Walk(self.start, scores, self.bias, self.mask, self.edge_mask, self.norms)


_fused = register(__name__, Inputs, saved=2)


def soft_path(
    start: Tensor,
    source: Tensor,
    target: Tensor,
    weight: Tensor,
    bias: Tensor,
    *,
    edges: Tensor | None = None,
    edge_weight: Tensor | None = None,
    mask: Tensor | None = None,
    edge_mask: Tensor | None = None,
    norm: str | Sequence[str] = "softmax",
    activation: str = "tanh",
) -> Tensor:
    """Score every edge at every step, and `propagate` along them, never storing `[B, N, N, h]`.

    At step t, the edge from i to j has the logit
    `weight[t] · activation(source[t, i] + target[t, j] + edge_weight[t] edges[i, j]) + bias[t]`.

    Args:
        start: `[B, N]`.
        source, target: `[B, T-1, N, h]`. Add the step's direction to either.
        weight: `[T-1, h]`.
        bias: `[T-1]`.
        edges: `[B, N, N, E]`, indexed from, to.
        edge_weight: `[T-1, h, E]`.
        mask, edge_mask, norm: as in `propagate`.
        activation: `tanh` or `relu`.

    Returns:
        `[B, T, N]`, beginning with `start`, and zero at masked nodes.
    """
    check_choice("activation", activation, ACTIVATIONS)
    check_together(edges=edges, edge_weight=edge_weight)
    check = Arguments("start", start)
    start = check.floats("start", start, "B", "N")
    source = check.floats("source", source, "B", "T-1", "N", "h")
    target = check.floats("target", target, "B", "T-1", "N", "h")
    weight = check.floats("weight", weight, "T-1", "h")
    bias = check.floats("bias", bias, "T-1")
    edges = check.optional("edges", edges, "B", "N", "N", "E")
    edge_weight = check.optional("edge_weight", edge_weight, "T-1", "h", "E")
    mask = check.mask("mask", mask, "B", "N")
    edge_mask = check.mask("edge_mask", edge_mask, "B", "N", "N")
    norms = check_norm(norm, source.shape[1])

    tensors = start, source, target, weight, bias
    backend = choose_backend("soft_path", check.device, check.dtype)
    if backend == "reference":
        with check.without_autocast():
            return reference.soft_path(
                *tensors,
                edges=edges,
                edge_weight=edge_weight,
                mask=mask,
                edge_mask=edge_mask,
                norm=norms,
                activation=activation,
            )
    codes, relu = [NORMS.index(name) for name in norms], activation == "relu"
    return _fused(*tensors, edges, edge_weight, mask, edge_mask, codes, relu, backend)[0]
