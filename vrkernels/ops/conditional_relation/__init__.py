"""The Conditional Relation Network's unit (Le et al., CVPR 2020)."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ...backends import choose_backend
from ...backends.bfloat16 import STAGED, kernel_module
from ..arguments import Arguments, check_choice, check_together
from ..indices import checked_indices
from ..registry import register
from . import reference

FORMS = ("additive", "multiplicative")


class Inputs(NamedTuple):
    x: Tensor  # [B, n, K, d]
    cond: Tensor  # [conds, C, d]; sample b uses row (b // cond_repeat) % conds
    subsets: Tensor  # [tables, S, t, width], likewise
    weight: Tensor
    bias: Tensor
    gate_weight: Tensor | None
    gate_bias: Tensor | None
    cond_repeat: int
    subsets_repeat: int
    multiplicative: bool

    def multiply_adds(self) -> int:
        batch, n, K, d = self.x.shape
        conds, C, _ = self.cond.shape
        S, e, fan_in = self.weight.shape
        rows = batch * K * S * self.subsets.shape[2]
        of_a_layer = e * (rows * (fan_in - C * d) + S * conds * C * d)
        return rows * n * d + of_a_layer * (1 if self.gate_weight is None else 2)

    def on_reference(self) -> tuple[Tensor]:
        sample = torch.arange(len(self.x), device=self.x.device)
        cond = self.cond[sample // self.cond_repeat % len(self.cond)]
        subsets = self.subsets[sample // self.subsets_repeat % len(self.subsets)]
        gate_weight = None if self.gate_weight is None else self.gate_weight.to(self.x.dtype)
        layers = self.weight.to(self.x.dtype), self.bias, gate_weight, self.gate_bias
        form = FORMS[self.multiplicative]
        return (reference.conditional_relation(self.x, cond, subsets, *layers, form=form),)


_fused = register(__name__, Inputs, saved=4)


def _leading_axes(name: str, tensor: Tensor, trailing: int, lead: tuple[int, ...]) -> list[int]:
    """The sizes before the last `trailing` axes, padded with ones to the length of `lead`."""
    own = list(tensor.shape[:-trailing])
    axes = [1] * (len(lead) - len(own)) + own
    if len(axes) > len(lead) or any(
        size != 1 and size != full for size, full in zip(axes, lead, strict=False)
    ):
        raise ValueError(f"the leading axes {own} of {name} do not broadcast to x's {list(lead)}")
    return axes


def _distinct_rows(
    tensor: Tensor, axes: list[int], trailing: int, lead: tuple[int, ...]
) -> tuple[Tensor, int]:
    """Flatten the leading axes without broadcasting, and say how often a row repeats."""
    varying = [i for i, size in enumerate(axes) if size != 1]
    first, end = (varying[0], varying[-1] + 1) if varying else (len(lead), len(lead))
    item = tensor.shape[-trailing:]
    rows = math.prod(lead[first:end])
    if math.prod(axes) != rows:  # broadcast along an axis between two of its own
        tensor = tensor.reshape(*axes[first:end], *item).expand(*lead[first:end], *item)
    return tensor.reshape(rows, *item), math.prod(lead[end:])


def _cast_weight(check: Arguments, weight: Tensor, backend: str) -> Tensor:
    """The stages round a float32 weight as they read it, which spares autocast's copy."""
    return weight if backend == STAGED and weight.dtype == torch.float32 else check.cast(weight)


def conditional_relation(
    x: Tensor,
    cond: Tensor,
    subsets: Tensor,
    weight: Tensor,
    bias: Tensor,
    gate_weight: Tensor | None = None,
    gate_bias: Tensor | None = None,
    *,
    form: str = "additive",
) -> Tensor:
    """Relate subsets of objects under a condition, for all subset sizes at once.

    With `g` the mean of a subset's objects, `j = [g; cond]`, or in the multiplicative form
    `[g; g * cond; cond]`. A subset of size index `s` gives `ELU(weight[s] j + bias[s])`, times
    `sigmoid(gate_weight[s] j + gate_bias[s])` if there is a gate. A size's result is the mean
    over its subsets, or zero if it has none.

    Args:
        x: `[..., n, K, d]`, n objects of K rows each.
        cond: `[..., C, d]`; C = 2 is the dual form.
        subsets: `[..., S, t, k]`, padded with -1, as from `sample_subsets`. Its leading axes and
            those of `cond` broadcast to those of `x`.
        weight, gate_weight: `[S, e, (1 + C) d]` or, multiplicative, `[S, e, (1 + 2C) d]`.
        bias, gate_bias: `[S, e]`.

    Returns:
        `[..., S, K, e]`.
    """
    check_choice("form", form, FORMS)
    check_together(gate_weight=gate_weight, gate_bias=gate_bias)
    check = Arguments("x", x)
    x = check.floats("x", x, "...", "n", "K", "d")
    cond = check.floats("cond", cond, "...", "C", "d")
    lead = x.shape[:-3]
    n, K, d = x.shape[-3:]
    check.integers("subsets", subsets, "...", "S", "t", "k")
    multiplicative = form == "multiplicative"
    fan_in = (1 + cond.shape[-2] * (2 if multiplicative else 1)) * d
    weight = check.uncast("weight", weight, "S", "e", fan_in)
    bias = check.floats("bias", bias, "S", "e")
    if gate_weight is not None:
        check.uncast("gate_weight", gate_weight, "S", "e", fan_in)
    gate_bias = check.optional("gate_bias", gate_bias, "S", "e")
    cond_axes = _leading_axes("cond", cond, 2, lead)
    subsets_axes = _leading_axes("subsets", subsets, 3, lead)

    rows = math.prod(lead) * K * subsets.shape[-3] * subsets.shape[-2]
    backend = choose_backend("conditional_relation", check.device, check.dtype, rows=rows, d=d)
    backend = kernel_module(backend, check.dtype, d)
    weight = _cast_weight(check, weight, backend)
    gate_weight = None if gate_weight is None else _cast_weight(check, gate_weight, backend)
    layers = weight, bias, gate_weight, gate_bias
    subsets = checked_indices("subsets", subsets, n, padded=True)
    if backend == "reference":
        with check.without_autocast():
            return reference.conditional_relation(x, cond, subsets, *layers, form=form)
    cond, cond_repeat = _distinct_rows(cond, cond_axes, 2, lead)
    subsets, subsets_repeat = _distinct_rows(subsets, subsets_axes, 3, lead)
    x = x.reshape(math.prod(lead), n, K, d)
    options = cond_repeat, subsets_repeat, multiplicative
    out = _fused(x, cond, subsets, *layers, *options, backend)[0]
    return out.view(*lead, *out.shape[1:])
