"""Soft paths through a scene graph (Haurilet et al., CVPR 2019)."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from ...backends import choose_backend
from ...rules import cpu_multiplies
from ..arguments import Arguments, check_choice, check_together
from ..pairwise import Pairs
from ..propagate import Inputs as Walk
from ..propagate import check_norm, for_each_step, norm_names
from ..registry import register
from . import reference

ACTIVATIONS = ("tanh", "relu")
MOST_GPU_EDGE_FEATURES = 64
NARROW_ON_CPU = 4  # hidden units
_MOST_CPU_EDGE_FEATURES = 80
_TINY_GRAPH = 3  # nodes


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

    def on_reference(self) -> tuple[Tensor]:
        tensors = self._asdict()
        norm = norm_names(tensors.pop("norms"))
        activation = "relu" if tensors.pop("relu") else "tanh"
        return (reference.soft_path(**tensors, norm=norm, activation=activation),)


_fused = register(__name__, Inputs, saved=2)


def _unsuited(source: Tensor, edges: Tensor | None, edge_mask: Tensor | None) -> str | None:
    if edges is None:
        return None
    batch, steps, nodes, hidden = source.shape
    features = edges.shape[3]
    if edges.is_cuda and features > MOST_GPU_EDGE_FEATURES:
        return f"on a GPU, backward repeats its work for every {MOST_GPU_EDGE_FEATURES} edge features"
    if not edges.is_cpu:
        return None
    if hidden <= NARROW_ON_CPU and batch * steps * nodes * nodes > 8192:
        return "the CPU kernel would project each edge onto vectors that are mostly padding"
    if nodes <= _TINY_GRAPH and batch * steps * features > 2048:
        return "the CPU kernel would copy the edges' weights for each tiny graph"
    has_many_features = features > min(_MOST_CPU_EDGE_FEATURES, 3 * hidden)
    # With an `edge_mask`, the kernel projects only the edges that exist.
    if has_many_features and edge_mask is None and cpu_multiplies(edges.dtype):
        return "projecting the edges dominates, and the CPU kernel's backward does it again"
    return None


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
    backend = choose_backend(
        "soft_path",
        check.device,
        check.dtype,
        pairs,
        hidden,
        unsuited=lambda: _unsuited(source, edges, edge_mask),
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
