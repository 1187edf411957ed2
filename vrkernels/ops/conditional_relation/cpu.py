from collections.abc import Container

import torch
from torch import Tensor

from ..._native import run_cpu
from ..registry import Gradients
from . import Inputs

READS_BFLOAT16 = ("weight", "gate_weight")


def allocate(a: Inputs) -> list[Tensor]:
    """The output, the products' left operand, their results, and nothing for Triton's other two."""
    (B, _, K, d), (S, e, fan_in) = a.x.shape, a.weight.shape
    rows, heads = B * a.subsets.shape[2] * K, 1 if a.gate_weight is None else 2
    new = a.x.new_empty
    pooled = new(S, rows, fan_in - a.cond.shape[1] * d)
    return [new(B, S, K, e), pooled, new(heads, S, rows, e), new(0), new(0)]


def _per_condition(a: Inputs, linear: Tensor) -> Tensor:
    heads, S, _, e = linear.shape
    return linear.new_empty(heads, S, len(a.cond), e)


def forward(a: Inputs, out: Tensor, pooled: Tensor, linear: Tensor, *_: Tensor) -> None:
    buffers = {"pooled": pooled, "linear": linear, "cond_share": _per_condition(a, linear)}
    run_cpu("relation_forward", **a._asdict(), **buffers, out=out)


def backward(a: Inputs, saved: list[Tensor], grads: list[Tensor], needed: Container[str]) -> Gradients:
    (pooled, linear, *_), (B, _, K, d) = saved, a.x.shape
    found: Gradients = {"x": torch.empty_like(a.x), "cond": torch.empty_like(a.cond)}
    found |= {n: torch.empty_like(a.weight) for n in ("weight", "gate_weight") if n in needed}
    grad_share = _per_condition(a, linear)
    run_cpu(
        "relation_backward",
        **a._asdict(),
        **{f"grad_{name}": grad for name, grad in found.items()},
        pooled=pooled,
        linear=linear,
        grad_out=grads[0],
        grad_linear=torch.empty_like(linear),
        grad_pooled=torch.empty_like(pooled),
        grad_share=grad_share,
        grad_scale=a.x.new_empty(B, K, a.cond.shape[1] * a.multiplicative, d),
    )
    return found | {n: g.sum(1) for n, g in zip(("bias", "gate_bias"), grad_share, strict=False)}
