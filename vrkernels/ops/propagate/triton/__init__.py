"""Propagation along dense graphs: `whole` has the kernels for small graphs, and `stepwise` for large ones.

`i` numbers sources and `j` targets, `m` is the mass, and `p` an edge's softmax or sigmoid. With `a` the
gradient of the next step's mass:

    norm       m'[j]              d m[i]          d logits[i, j]
    softmax    Σ_i m p            Σ_j p a         m p (a - d m[i])
    sigmoid    Σ_i m p            Σ_j p a         m p (1 - p) a
    noisy_or   1 - Π_i (1 - m p)  Σ_j p a others  m p (1 - p) a others

`others` is the target's product without source i.
"""

from collections.abc import Container
from typing import Any

import torch
from torch import Tensor

from ...masking import keep
from ...registry import Gradients
from .. import Inputs
from ..cpu import allocate
from .edges import NOISY_OR, SOFTMAX
from .stepwise import propagate_begin, propagate_products, propagate_step, propagate_step_backward
from .whole import MOST_STEPS, propagate_whole, propagate_whole_backward

__all__ = ["allocate", "backward", "forward"]
_WHOLE_SIDES = (16, 32, 64)  # of the one tile that holds a small graph


def _shared(inputs: Inputs, path: Tensor) -> dict[str, Any]:
    """The arguments of every kernel."""
    return {
        "logits": inputs.logits,
        "bias": inputs.bias,
        "mask": inputs.mask,
        "edge_mask": inputs.edge_mask,
        "path": path,
        "N": path.shape[2],
        "steps": len(inputs.norms),
    }


def _whole_side(inputs: Inputs) -> int | None:
    """None if the graph is too large for one program."""
    nodes = inputs.start.shape[1]
    sides = _WHOLE_SIDES if len(inputs.norms) <= MOST_STEPS else ()
    return next((side for side in sides if nodes <= side), None)


def _packed(norms: list[int]) -> int:
    return sum(norm << 2 * step for step, norm in enumerate(norms))


def forward(inputs: Inputs, out: Tensor, path: Tensor) -> None:
    B, N = inputs.start.shape
    shared = _shared(inputs, path)
    if side := _whole_side(inputs):
        run = propagate_whole.on(out, str(side))
        run(B, **shared, start=inputs.start, out=out, norms=_packed(inputs.norms), NODES=side)
        return
    shared |= {"out": out, "normalizers": path.new_empty(B, len(inputs.norms), 2, N)}
    normalized = max((step + 1 for step, norm in enumerate(inputs.norms) if norm == SOFTMAX.value), default=0)
    run = propagate_begin.on(out)
    run(B * (normalized + 1) * run.blocks(N, "ROWS"), **shared, start=inputs.start, normalized=normalized)
    run = propagate_step.on(out)
    for step, norm in enumerate(inputs.norms):
        run(B * run.blocks(N, "COLUMNS"), **shared, step=step, NORM=norm)


def backward(inputs: Inputs, saved: list[Tensor], grads: list[Tensor], needed: Container[str]) -> Gradients:
    """Also gives `bias_parts`, whose rows add up to the gradient of the bias."""
    (path,) = saved
    B, N = inputs.start.shape
    steps = len(inputs.norms)
    side = _whole_side(inputs)
    start = inputs.start
    run = propagate_whole_backward.on(start, str(side)) if side else propagate_step_backward.on(start)
    programs = B if side else B * run.blocks(N, "ROWS")
    found: Gradients = {
        "start": torch.empty_like(start),
        "logits": torch.empty_like(inputs.logits),
        "bias_parts": None if inputs.bias is None else path.new_empty(programs, steps),
    }
    shared = _shared(inputs, path)
    gradients = {
        "grad_path": grads[0],
        "grad_start": found["start"],
        "grad_logits": found["logits"],
        "bias_parts": found["bias_parts"],
    }
    if side:
        run(programs, **shared, **gradients, norms=_packed(inputs.norms), NODES=side)
        return found
    if not steps:
        found["start"].copy_(keep(grads[0][:, 0], inputs.mask))
    shared["products"] = path.new_empty(B, 2, N) if NOISY_OR.value in inputs.norms else None
    returned = torch.empty_like(path)
    for step in reversed(range(steps)):
        if inputs.norms[step] == NOISY_OR.value:
            multiply = propagate_products.on(start)
            multiply(B * multiply.blocks(N, "COLUMNS"), **shared, step=step)
        run(programs, **shared, **gradients, returned=returned, step=step, NORM=inputs.norms[step])
    return found
