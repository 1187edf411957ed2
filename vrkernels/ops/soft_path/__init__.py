"""Soft paths through a scene graph (Haurilet et al., CVPR 2019)."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from ...backends import choose_backend
from ..arguments import Arguments, check_choice, check_together
from ..pairwise import Pairs
from ..propagate import Inputs as Walk
from ..propagate import check_norm, for_each_step, norm_names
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

    def completed(self) -> "Inputs":
        return self._replace(norms=for_each_step(self.norms, self.source.shape[1]))

    def multiply_adds(self) -> int:
        batch, steps, nodes, hidden = self.source.shape
        features = 0 if self.edges is None else self.edges.shape[3]
        return batch * steps * nodes * nodes * (hidden * features + 1)

    def on_reference(self) -> tuple[Tensor]:
        tensors = self._asdict()
        norm = norm_names(tensors.pop("norms"))
        activation = "relu" if tensors.pop("relu") else "tanh"
        return (reference.soft_path(**tensors, norm=norm, activation=activation),)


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
    batch, steps, nodes, hidden = source.shape
    pairs = batch * steps * nodes * nodes
    features = 0 if edges is None else edges.shape[3]
    backend = choose_backend(
        "soft_path", check.device, check.dtype, pairs=pairs, h=hidden, N=nodes, E=features
    )
    if backend == "reference":
        with check.without_autocast():
            return reference.soft_path(
                *tensors,
                edges=edges,
                edge_weight=edge_weight,
                mask=mask,
                edge_mask=edge_mask,
                norm=norm,
                activation=activation,
            )
    return _fused(*tensors, edges, edge_weight, mask, edge_mask, norms, activation == "relu", backend)[0]
