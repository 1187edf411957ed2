from collections.abc import Container

import torch
from torch import Tensor

from ..._native import run_cpu
from ..registry import Gradients
from . import Inputs

READS_BFLOAT16 = ("weight", "gate_weight")


def allocate(inputs: Inputs) -> list[Tensor]:
    """The output, the products' left operand, their results, and nothing for Triton's other two."""
    B, _, K, d = inputs.x.shape
    S, e, fan_in = inputs.weight.shape
    rows = B * inputs.subsets.shape[2] * K
    heads = 1 if inputs.gate_weight is None else 2
    new = inputs.x.new_empty
    pooled = new(S, rows, fan_in - inputs.cond.shape[1] * d)
    return [new(B, S, K, e), pooled, new(heads, S, rows, e), new(0), new(0)]


def _per_condition(inputs: Inputs, linear: Tensor) -> Tensor:
    heads, S, _, e = linear.shape
    return linear.new_empty(heads, S, len(inputs.cond), e)


def forward(inputs: Inputs, out: Tensor, pooled: Tensor, linear: Tensor, *_: Tensor) -> None:
    buffers = {"pooled": pooled, "linear": linear, "cond_share": _per_condition(inputs, linear)}
    run_cpu("relation_forward", **inputs._asdict(), **buffers, out=out)


def backward(inputs: Inputs, saved: list[Tensor], grads: list[Tensor], needed: Container[str]) -> Gradients:
    pooled, linear, *_ = saved
    B, _, K, d = inputs.x.shape
    found: Gradients = {"x": torch.empty_like(inputs.x), "cond": torch.empty_like(inputs.cond)}
    found |= {n: torch.empty_like(inputs.weight) for n in ("weight", "gate_weight") if n in needed}
    grad_share = _per_condition(inputs, linear)
    run_cpu(
        "relation_backward",
        **inputs._asdict(),
        **{f"grad_{name}": grad for name, grad in found.items()},
        pooled=pooled,
        linear=linear,
        grad_out=grads[0],
        grad_linear=torch.empty_like(linear),
        grad_pooled=torch.empty_like(pooled),
        grad_share=grad_share,
        grad_scale=inputs.x.new_empty(B, K, inputs.cond.shape[1] * inputs.multiplicative, d),
    )
    return found | {n: g.sum(1) for n, g in zip(("bias", "gate_bias"), grad_share, strict=False)}
