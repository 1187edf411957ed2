"""For a CPU that multiplies bfloat16: PyTorch's products, between native stages.

A *row* is one (sample, subset, k) of a size, and a *head* the weight or the gate's. `g` is a subset's mean.

    pooled = [g; g * cond]                      [S, rows, P]            relation_pool
    linear = pooled weight[..., :P]ᵀ            [S, rows, heads e]      product
    share  = cond weight[..., P:]ᵀ              [S, conds, heads e]     product
    out    = mean of ELU(linear + share + bias), with the gate          relation_activate

Where no two rows share a condition, it is *joined* to `pooled`, and there is no `share`.

PyTorch copies a batched operand that has gaps before it calls oneDNN. So `relation_pack` copies the two
parts of a few sizes' weights into buffers that stay in the cache, and `relation_unpack` copies their
gradients back. Both also convert, so that autocast needs no bfloat16 copy of float32 weights.

The float32 kernel folds each condition into its own copy of the weights. Here oneDNN would have to
rearrange each of those copies, to serve a few dozen rows.
"""

from collections.abc import Container, Iterator
from typing import Any

import torch
from torch import Tensor

from ..._native import run_cpu
from ..registry import Gradients
from . import Inputs

_PACKED_ELEMENTS = 2**20  # of the weights at a time
_WEIGHTS = ("weight", "gate_weight")


def _heads(inputs: Inputs) -> int:
    return 1 if inputs.gate_weight is None else 2


def _rows(inputs: Inputs) -> int:
    return inputs.x.shape[0] * inputs.subsets.shape[2] * inputs.x.shape[2]


def _is_joined(inputs: Inputs) -> bool:
    conds, C, _ = inputs.cond.shape
    return bool(C == 0 or conds >= _rows(inputs))


def _multiplies_in_place(inputs: Inputs) -> bool:
    """Whether the weight is already what packing would make of it."""
    return _is_joined(inputs) and _heads(inputs) == 1 and inputs.weight.dtype == torch.bfloat16


def allocate(inputs: Inputs) -> list[Tensor]:
    """The output, `pooled`, `linear`, `share`, and nothing for Triton's fourth."""
    B, _, K, d = inputs.x.shape
    S, e, fan_in = inputs.weight.shape
    conds, C = (0, 0) if _is_joined(inputs) else inputs.cond.shape[:2]
    rows, outputs = _rows(inputs), _heads(inputs) * e
    new = inputs.x.new_empty
    return [
        new(B, S, K, e),
        new(S, rows, fan_in - C * d),
        new(S, rows, outputs),
        new(S, conds, outputs),
        new(0),
    ]


def _run(stage: str, inputs: Inputs, **tensors: Any) -> None:
    run_cpu(stage, **inputs._asdict(), joined=_is_joined(inputs), **tensors)


def _operands(inputs: Inputs, pooled: Tensor) -> list[Tensor]:
    """What each part of the weights multiplies, as `[S, rows or conds, the part's width]`."""
    if _is_joined(inputs):
        return [pooled]
    return [pooled, inputs.cond.flatten(1).expand(len(pooled), -1, -1).contiguous()]


def _packed_weights(inputs: Inputs, operands: list[Tensor]) -> Iterator[tuple[slice, list[Tensor]]]:
    """A few sizes at a time, and the parts of their weights, which last until the next are asked for."""
    S, e, fan_in = inputs.weight.shape
    outputs = _heads(inputs) * e
    step = max(1, min(S, _PACKED_ELEMENTS // max(1, outputs * fan_in)))
    parts = [each.new_empty(step, outputs, each.shape[2]) for each in operands]
    for first in range(0, S, step):
        if first + step > S:
            parts = [part[: S - first] for part in parts]
        _copy("relation_pack", inputs, first, parts, weight=inputs.weight, gate_weight=inputs.gate_weight)
        yield slice(first, first + step), parts


def _copy(stage: str, inputs: Inputs, first: int, parts: list[Tensor], **weights: Tensor | None) -> None:
    named = dict(zip(("for_pooled", "for_cond"), parts, strict=False))
    run_cpu(stage, **weights, **named, first=first, heads=_heads(inputs))


def forward(inputs: Inputs, out: Tensor, pooled: Tensor, linear: Tensor, share: Tensor, _: Tensor) -> None:
    _run("relation_pool", inputs, pooled=pooled, linear=linear, out=out)
    if _multiplies_in_place(inputs):
        torch.bmm(pooled, inputs.weight.mT, out=linear)
    else:
        operands = _operands(inputs, pooled)
        for sizes, parts in _packed_weights(inputs, operands):
            for operand, part, result in zip(operands, parts, (linear, share), strict=False):
                torch.bmm(operand[sizes], part.mT, out=result[sizes])
    _run("relation_activate", inputs, linear=linear, share=share, out=out)


def _multiply_backward(
    inputs: Inputs,
    operands: list[Tensor],
    grads: list[Tensor],
    to_operands: list[Tensor],
    to_weights: Gradients,
) -> None:
    """Takes `grads`, which are those of `linear` and `share`, to the operands and the weights."""
    if _multiplies_in_place(inputs):
        torch.bmm(grads[0], inputs.weight, out=to_operands[0])
        if to_weights:
            torch.bmm(grads[0].mT, operands[0], out=to_weights["weight"])
        return
    for sizes, parts in _packed_weights(inputs, operands):
        for operand, part, grad, to_operand in zip(operands, parts, grads, to_operands, strict=True):
            torch.bmm(grad[sizes], part, out=to_operand[sizes])
            if to_weights:  # the part has served, so its gradient takes its place
                torch.bmm(grad[sizes].mT, operand[sizes], out=part)
        if to_weights:
            _copy("relation_unpack", inputs, sizes.start, parts, **to_weights)


def backward(inputs: Inputs, saved: list[Tensor], grads: list[Tensor], needed: Container[str]) -> Gradients:
    pooled, linear, share, _ = saved
    operands = _operands(inputs, pooled)
    to_operands = [torch.empty_like(operand) for operand in operands]
    to_products = [torch.empty_like(result) for result in (linear, share)[: len(operands)]]
    to_weights = {name: torch.empty_like(getattr(inputs, name)) for name in _WEIGHTS if name in needed}
    _run(
        "relation_activate_backward", inputs, linear=linear, share=share, grad_out=grads[0],
        grad_linear=to_products[0], grad_share=to_products[-1],
        grad_pooled=to_operands[0], grad_weight=to_weights.get("weight"),
    )  # fmt: skip
    to_biases = to_products[-1].sum(1).tensor_split(_heads(inputs), 1)
    _multiply_backward(inputs, operands, to_products, to_operands, to_weights)
    found: Gradients = {"x": torch.empty_like(inputs.x), "cond": torch.empty_like(inputs.cond)}
    _run(
        "relation_spread", inputs, pooled=pooled, grad_pooled=to_operands[0], cond_by_size=to_operands[-1],
        grad_x=found["x"], grad_cond=found["cond"],
    )  # fmt: skip
    return found | to_weights | dict(zip(("bias", "gate_bias"), to_biases, strict=False))
