"""Additive attention, as in LOGNet's language binding."""

from typing import Literal, NamedTuple, overload

from torch import Tensor

from ...backends import choose_backend
from ..arguments import Arguments
from ..pairwise import Pairs
from ..registry import register
from . import reference


class Inputs(NamedTuple):
    query: Tensor
    key: Tensor
    weight: Tensor
    value: Tensor
    gate: Tensor | None
    mask: Tensor | None

    def pairs(self) -> Pairs:
        return Pairs(self.query[:, None], self.key[:, None], self.weight[None], None, self.mask)


_fused = register(__name__, Inputs, outputs=2, saved=1)


@overload
def additive_attention(
    query: Tensor, key: Tensor, weight: Tensor, value: Tensor, *, gate: Tensor | None = None,
    mask: Tensor | None = None, return_weights: Literal[False] = False,
) -> Tensor: ...  # fmt: skip
@overload
def additive_attention(
    query: Tensor, key: Tensor, weight: Tensor, value: Tensor, *, gate: Tensor | None = None,
    mask: Tensor | None = None, return_weights: Literal[True],
) -> tuple[Tensor, Tensor]: ...  # fmt: skip
def additive_attention(
    query: Tensor,
    key: Tensor,
    weight: Tensor,
    value: Tensor,
    *,
    gate: Tensor | None = None,
    mask: Tensor | None = None,
    return_weights: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Attend with scores `weight · tanh(query[i] + key[s])`, never storing `[B, N, S, h]`.

    The softmax over keys is multiplied by `gate`, without renormalising, and weighs `value`.

    Args:
        query: `[B, N, h]`.
        key: `[B, S, h]`.
        weight: `[h]`.
        value: `[B, S, d]`.
        gate: `[B, S]`.
        mask: bool `[B, S]`, True for real keys. A sample with none gives zeros.

    Returns:
        `[B, N, d]`, and with `return_weights` also the gated weights `[B, N, S]`, which carry
        gradients.
    """
    check = Arguments("query", query)
    query = check.floats("query", query, "B", "N", "h")
    key = check.floats("key", key, "B", "S", "h")
    weight = check.floats("weight", weight, "h")
    value = check.floats("value", value, "B", "S", "d")
    gate = check.optional("gate", gate, "B", "S")
    mask = check.mask("mask", mask, "B", "S")

    backend = choose_backend("additive_attention", check.device, check.dtype)
    if backend == "reference":
        with check.without_autocast():
            return reference.additive_attention(
                query, key, weight, value, gate=gate, mask=mask, return_weights=return_weights
            )
    out, weights, _ = _fused(query, key, weight, value, gate, mask, backend)
    return (out, weights) if return_weights else out
