from collections.abc import Container
from typing import Any

import torch
from torch import Tensor

from ..._native import run_cpu
from ..registry import Gradients
from . import EXTREMES, REDUCTIONS, Inputs

READS_BFLOAT16 = ("x", "grads")


def allocate(inputs: Inputs) -> list[Tensor]:
    """The output, and under `max` or `min` its float32 copy."""
    x = inputs.x
    saved = x.numel() if inputs.reduce in EXTREMES else 0
    return [torch.empty_like(x), x.new_empty(saved, dtype=torch.float32)]


def _shared(inputs: Inputs, extremes: Tensor) -> dict[str, Any]:
    """The arguments of every kernel. A mass has the width 1."""
    names = ("x", "relation", "edge_weight", "target_offsets", "by_target", "source_offsets", "by_source")
    return {name: getattr(inputs, name) for name in names} | {
        "d": inputs.x.shape[2] if inputs.x.dim() == 3 else 1,
        "adds": inputs.message == "add",
        "reduce": REDUCTIONS.index(inputs.reduce),
        "extremes": extremes if inputs.reduce in EXTREMES else None,
    }


def forward(inputs: Inputs, out: Tensor, extremes: Tensor) -> None:
    run_cpu("typed_edges_forward", **_shared(inputs, extremes), out=out)


def backward(inputs: Inputs, saved: list[Tensor], grads: list[Tensor], needed: Container[str]) -> Gradients:
    x = inputs.x
    shared = _shared(inputs, saved[0])
    grad_out = grads[0]
    if inputs.reduce in EXTREMES and inputs.ties_share:
        shares = torch.empty_like(x, dtype=torch.float32)
        run_cpu("typed_edges_ties", **shared, grad_out=grad_out, shares=shares)
        grad_out = shares

    found: Gradients = {}
    if "x" in needed:
        found["x"] = torch.empty_like(x)
    if "relation" in needed:
        found["relation"] = inputs.relation.new_empty(len(x), *inputs.relation.shape[1:])
    if inputs.edge_weight is not None and "edge_weight" in needed:
        found["edge_weight"] = torch.empty_like(inputs.edge_weight)
    buffers = {f"grad_{name}": grad for name, grad in found.items()}
    run_cpu("typed_edges_backward", **shared, **buffers, grad_out=grad_out)
    if "relation" in needed and len(inputs.relation) != len(x):
        found["relation"] = found["relation"].sum(0, keepdim=True)
    return found
