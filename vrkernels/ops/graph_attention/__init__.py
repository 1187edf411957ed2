"""GATv2's attention (Brody et al., ICLR 2022) over a list of edges."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...backends import choose_backend
from ..arguments import Arguments, check_int, check_probability, check_slope, check_together
from ..dropout import dropout_constants, dropout_probability
from ..graphs.ordering import MAX_SIZE
from ..indices import checked_indices
from ..philox import new_seed
from ..pinning import pinning
from ..registry import register
from . import reference


class Inputs(NamedTuple):
    source: Tensor  # [S, H, C]
    target: Tensor  # [N, H, C]
    weight: Tensor  # [H, C]
    bias: Tensor | None  # [H, C]
    edges: Tensor | None  # [E + loops, F]
    edge_weight: Tensor | None  # [H, C, F]
    edge_index: Tensor  # int32 [2, E], checked
    seed: Tensor | None  # only with dropout
    loops: int  # how many self-loops are added
    negative_slope: float
    dropout_threshold: int
    dropout_scale: float
    return_weights: bool  # otherwise the second output is empty

    def empty_results(self) -> list[Tensor]:
        """The output and the weights; the shares, before and then after any dropout; and `by_target`."""
        N, H, _ = self.target.shape
        E = self.edge_index.shape[1] + self.loops
        new = self.target.new_empty
        return [
            new(self.target.shape),
            new((E, H) if self.return_weights else 0),
            new((E, H), dtype=torch.float32),
            new(0 if self.seed is None else (E, H), dtype=torch.float32),
            new(N + 2, dtype=torch.int32),
            new((3, E), dtype=torch.int32),
        ]

    def on_reference(self) -> tuple[Tensor, Tensor]:
        out, weights = reference.graph_attention(
            self.source, self.target, self.weight, self.edge_index,
            bias=self.bias, edges=self.edges, edge_weight=self.edge_weight, self_loops=self.loops > 0,
            negative_slope=self.negative_slope, dropout_p=dropout_probability(self.dropout_scale),
            seed=self.seed, return_weights=True,
        )  # fmt: skip
        return out, weights if self.return_weights else weights.new_empty(0)


_fused = register(__name__, Inputs, outputs=2, saved=4)


def checked_edges(edge_index: Tensor, sources: int, targets: int) -> Tensor:
    """As int32. A compiled graph checks each end, as comparing the two sizes would specialise it."""
    if not torch.compiler.is_compiling() and sources == targets:
        return checked_indices("edge_index", edge_index, sources, padded=False)
    ends = zip(edge_index.unbind(), (sources, targets), strict=True)
    return torch.stack([checked_indices("edge_index", end, nodes, padded=False) for end, nodes in ends])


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
) -> Any:
    """Each node attends to the nodes that have an edge to it, never storing edges times channels.

    For each head, and the edges `e` from a node `j` to node `i`:

        score[e] = weight · leaky_relu(source[j] + target[i] + edge_weight @ edges[e])
        out[i]   = bias + Σ dropout(softmax of those edges' scores)[e] * source[j]

    Args:
        source: `[S, H, C]`, the nodes that send, in H heads of C channels.
        target: `[N, H, C]`, the nodes that receive.
        weight: `[H, C]`.
        edge_index: int32 or int64 `[2, E]`: sources, then targets. Edges may come in any order, and a
            repeated edge counts each time. It is sorted within the call, so it may change freely.
        bias: `[H, C]`.
        edges: `[E + L, F]`, the features of the given edges and then of the L added self-loops.
        edge_weight: `[H, C, F]`, given together with `edges`.
        self_loops: add an edge from each of the first `L = min(S, N)` nodes to itself. Such edges in
            `edge_index` are then padding, with a weight of zero. Otherwise L is zero.
        negative_slope: of the leaky ReLU.
        dropout_p: applied whenever it is not zero; pass zero in evaluation.
        seed: int64 `[1]`. With it, every backend drops the same weights. Without it, dropout
            follows `torch.manual_seed`.
        return_weights: also return what weighed the messages, after dropout.

    Returns:
        `[N, H, C]`. A node with no incoming edge gets `bias`, or zeros. With `return_weights`, also
        `[E + L, H]`, which carries gradients.
    """
    negative_slope = check_slope(negative_slope)
    dropout_p = check_probability("dropout_p", dropout_p)
    check_together(edges=edges, edge_weight=edge_weight)
    check = Arguments("source", source)
    source = check.floats("source", source, "S", "H", "C")
    target = check.floats("target", target, "N", "H", "C")
    weight = check.floats("weight", weight, "H", "C")
    bias = check.optional("bias", bias, "H", "C")
    check.integers("edge_index", edge_index, 2, "E")
    S, H, C = source.shape
    N = target.shape[0]
    loops = reference.count_loops(source, target) if self_loops else 0
    all_edges = check.sizes["E + L"] = edge_index.shape[1] + loops
    edges = check.optional("edges", edges, "E + L", "F")
    edge_weight = check.optional("edge_weight", edge_weight, "H", "C", "F")
    if seed is not None:
        check.integers("seed", seed, 1)

    sizes = {"edges": all_edges, "channels": H * C, "F": 0 if edges is None else edges.shape[1]}
    sizes["row_work"] = all_edges * H * C // (N + 1)
    backend = choose_backend("graph_attention", check.device, check.dtype, **sizes)
    edge_index = checked_edges(edge_index, S, N)
    seed = seed.long() if dropout_p and seed is not None else None
    if backend == "reference":
        weight = pinning(weight, dropout_p)
        with check.without_autocast():
            return reference.graph_attention(
                source, target, weight, edge_index,
                bias=bias, edges=edges, edge_weight=edge_weight, self_loops=self_loops,
                negative_slope=negative_slope, dropout_p=dropout_p, seed=seed, return_weights=return_weights,
            )  # fmt: skip
    check_int("the number of edges", all_edges, 0, MAX_SIZE)
    if dropout_p and seed is None:
        seed = new_seed(check.device)
    out, weights = _fused(
        source, target, weight, bias, edges, edge_weight, edge_index, seed, loops, negative_slope,
        *dropout_constants(dropout_p), bool(return_weights), backend,
    )  # fmt: skip
    return (out, weights) if return_weights else out
