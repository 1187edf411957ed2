"""Additive attention: LOGNet's language binding, Bahdanau's attention and dense GATv2."""

import math
from typing import Literal, NamedTuple, overload

from torch import Tensor

from ...backends import choose_backend
from ..arguments import Arguments, check_choice, check_probability, check_slope, check_together
from ..dropout import dropout_constants, dropout_probability
from ..pairwise import ACTIVATIONS, Pairs, activation_name
from ..philox import new_seed
from ..pinning import pinning
from ..registry import register
from . import reference


class Inputs(NamedTuple):
    query: Tensor  # [B, N, h] or [B, H, N, h]
    key: Tensor  # [B, S, h] or [B, H, S, h]
    weight: Tensor  # [h] or [H, h]
    value: Tensor  # [B, S, d] or [B, H, S, d]
    gate: Tensor | None  # [B, S]
    mask: Tensor | None  # [B, S]
    pair_mask: Tensor | None  # [B, N, S], never together with `mask`
    edges: Tensor | None  # [B, N, S, E]
    edge_weight: Tensor | None  # [h, E] or [H, h, E]
    seed: Tensor | None
    relu: bool  # otherwise tanh
    negative_slope: float  # zero for a plain ReLU
    dropout_threshold: int
    dropout_scale: float  # one for no dropout
    return_weights: bool  # otherwise the second output is empty

    def pairs(self) -> Pairs:
        """Heads take the place of a path's steps."""
        query = self.query
        key = self.key
        weight = self.weight
        edge_weight = self.edge_weight
        if query.dim() == 3:
            query = query[:, None]
            key = key[:, None]
            weight = weight[None]
            edge_weight = None if edge_weight is None else edge_weight[None]
        return Pairs(
            query, key, weight, target_mask=self.mask, edge_mask=self.pair_mask,
            edges=self.edges, edge_weight=edge_weight, relu=self.relu, negative_slope=self.negative_slope,
        )  # fmt: skip

    def multiply_adds(self) -> int:
        return math.prod(self.query.shape[:-1]) * math.prod(self.value.shape[-2:])

    def on_reference(self) -> tuple[Tensor, Tensor]:
        activation = activation_name(self.relu, self.negative_slope)
        out, weights = reference.additive_attention(
            self.query, self.key, self.weight, self.value,
            gate=self.gate, mask=self.mask if self.pair_mask is None else self.pair_mask,
            edges=self.edges, edge_weight=self.edge_weight,
            activation=activation, negative_slope=self.negative_slope,
            dropout_p=dropout_probability(self.dropout_scale), seed=self.seed, return_weights=True,
        )  # fmt: skip
        return out, weights if self.return_weights else weights.new_empty(0)


_fused = register(__name__, Inputs, outputs=2, saved=1)


@overload
def additive_attention(
    query: Tensor, key: Tensor, weight: Tensor, value: Tensor, *, gate: Tensor | None = None,
    mask: Tensor | None = None, activation: str = "tanh", negative_slope: float = 0.2,
    dropout_p: float = 0.0, seed: Tensor | None = None, return_weights: Literal[False] = False,
    edges: Tensor | None = None, edge_weight: Tensor | None = None,
) -> Tensor: ...  # fmt: skip
@overload
def additive_attention(
    query: Tensor, key: Tensor, weight: Tensor, value: Tensor, *, gate: Tensor | None = None,
    mask: Tensor | None = None, activation: str = "tanh", negative_slope: float = 0.2,
    dropout_p: float = 0.0, seed: Tensor | None = None, return_weights: Literal[True],
    edges: Tensor | None = None, edge_weight: Tensor | None = None,
) -> tuple[Tensor, Tensor]: ...  # fmt: skip
def additive_attention(
    query: Tensor,
    key: Tensor,
    weight: Tensor,
    value: Tensor,
    *,
    gate: Tensor | None = None,
    mask: Tensor | None = None,
    activation: str = "tanh",
    negative_slope: float = 0.2,
    dropout_p: float = 0.0,
    seed: Tensor | None = None,
    return_weights: bool = False,
    edges: Tensor | None = None,
    edge_weight: Tensor | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """Attend with scores `weight · activation(query[i] + key[s])`, never storing `[B, N, S, h]`.

    The softmax over keys is multiplied by `gate`, without renormalising, passes through dropout,
    and weighs `value`.

    Args:
        query: `[B, N, h]`, or with heads `[B, H, N, h]`.
        key: `[B, S, h]` or `[B, H, S, h]`.
        weight: `[h]` or `[H, h]`.
        value: `[B, S, d]` or `[B, H, S, d]`.
        gate: `[B, S]`, for all heads.
        mask: bool `[B, S]`, True for real keys, or `[B, N, S]`, True where a query may attend to a
            key; one for all heads. A query with no key gives zeros. Such a query, and a key with
            no query, are padding and may hold anything.
        activation: `tanh`, `relu` or `leaky_relu`.
        negative_slope: of `leaky_relu`.
        dropout_p: applied whenever it is not zero; pass zero in evaluation.
        seed: int64 `[1]`. With it, every backend drops the same weights. Without it, dropout
            follows `torch.manual_seed`.
        edges: `[B, N, S, E]`, the features of each pair, for all heads. At a masked pair they are padding.
        edge_weight: `[h, E]` or `[H, h, E]`. It projects `edges` into the activation's argument.

    Returns:
        `[B, N, d]` or `[B, H, N, d]`. With `return_weights`, also what weighed the values, after
        the gate and dropout: `[B, N, S]` or `[B, H, N, S]`, which carries gradients.
    """
    check_choice("activation", activation, ACTIVATIONS)
    negative_slope = check_slope(negative_slope)
    dropout_p = check_probability("dropout_p", dropout_p)
    check = Arguments("query", query)
    heads = ("H",) if query.dim() > 3 else ()
    query = check.floats("query", query, "B", *heads, "N", "h")
    key = check.floats("key", key, "B", *heads, "S", "h")
    weight = check.floats("weight", weight, *heads, "h")
    value = check.floats("value", value, "B", *heads, "S", "d")
    gate = check.optional("gate", gate, "B", "S")
    check_together(edges=edges, edge_weight=edge_weight)
    edges = check.optional("edges", edges, "B", "N", "S", "E")
    edge_weight = check.optional("edge_weight", edge_weight, *heads, "h", "E")
    masks_pairs = isinstance(mask, Tensor) and mask.dim() > 2
    mask = check.mask("mask", mask, "B", "N", "S") if masks_pairs else check.mask("mask", mask, "B", "S")
    if seed is not None:
        check.integers("seed", seed, 1)

    queries, hidden = query.shape[-2:]
    keys, width = value.shape[-2:]
    pairs = math.prod(query.shape[:-1]) * keys
    work = queries * keys * (hidden + width)
    backend = choose_backend(
        "additive_attention", check.device, check.dtype, pairs=pairs, h=hidden, sample_work=work
    )
    seed = None if seed is None else seed.long()
    if backend == "reference":
        weight = pinning(weight, dropout_p)
        with check.without_autocast():
            return reference.additive_attention(
                query, key, weight, value, gate=gate, mask=mask, activation=activation,
                negative_slope=negative_slope, dropout_p=dropout_p, seed=seed, return_weights=return_weights,
                edges=edges, edge_weight=edge_weight,
            )  # fmt: skip
    if dropout_p and seed is None:
        seed = new_seed(check.device)
    key_mask, pair_mask = (None, mask) if masks_pairs else (mask, None)
    slope = negative_slope if activation == "leaky_relu" else 0.0
    out, weights = _fused(
        query, key, weight, value, gate, key_mask, pair_mask, edges, edge_weight, seed,
        activation != "tanh", slope, *dropout_constants(dropout_p), bool(return_weights), backend,
    )  # fmt: skip
    return (out, weights) if return_weights else out
