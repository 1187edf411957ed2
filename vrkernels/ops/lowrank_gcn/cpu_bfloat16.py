"""For a CPU that multiplies bfloat16: PyTorch's products, between native stages. With `U` the factor:

    summary = Uᵀ X                              gcn_begin, or gcn_summarize of the layer before
    mixed   = summary w1ᵀ                       product
    hidden  = dropout(ELU(U mixed + b1))        gcn_expand
    sum     = X + hidden w2ᵀ                    product, which adds to X in place
    X'      = ELU(sum)                          gcn_summarize, or gcn_end

Backward keeps each `sum`, and rebuilds `hidden` where its gradient was. With `G` the gradient of `sum`:

    d hidden  = G w2                            product
    d mixed   = Uᵀ (d hidden * dropout * ELU')  gcn_expand_backward, with the gradients of b1 and U
    d w2      = Gᵀ hidden                       product, while both are in the cache
    d summary = d mixed w1                      product
    G before  = (G + U d summary) * ELU'        gcn_summarize_backward, or gcn_begin_backward

The gradient of `w1` is one product over all layers. Masked nodes are squeezed out of every product.
"""

from collections.abc import Callable, Container
from functools import partial

import torch
from torch import Tensor

from ..._native import run_cpu
from ..registry import Gradients
from . import Inputs

_ROW_STEP = 64  # oneDNN builds a kernel for each new shape, so masks must not make many


def allocate(inputs: Inputs) -> list[Tensor]:
    """The output, and each layer's `sum`, `summary` and `mixed`. Inference reuses one slot."""
    B, N, d = inputs.x.shape
    r = inputs.factor.shape[2]
    slots = inputs.layers if inputs.for_backward else 1
    new = inputs.x.new_empty
    return [new(B, N, d), new(slots, B * N, d), new(slots, B * r, d), new(slots, B * r, d)]


def _stages(inputs: Inputs) -> tuple[Callable[..., None], int]:
    """What runs a stage, and how many rows the products have."""
    B, N, d = inputs.x.shape
    rows = B * N
    if inputs.mask is not None:
        real = int(inputs.mask.count_nonzero())
        rows = min(rows, real + -real % _ROW_STEP)
    return partial(run_cpu, factor=inputs.factor.float(), mask=inputs.mask, d=d, rows=rows), rows


def _dropout(inputs: Inputs) -> dict[str, object]:
    return {name: getattr(inputs, name) for name in ("seed", "dropout_threshold", "dropout_scale")}


def _by_layer(layers: int, *stacks: Tensor) -> list[tuple[Tensor, ...]]:
    """A stack of one repeats: tied weights, or inference's slot."""
    return [stack.unbind() * (layers // len(stack)) for stack in stacks]


def forward(inputs: Inputs, out: Tensor, states: Tensor, summaries: Tensor, all_mixed: Tensor) -> None:
    run, rows = _stages(inputs)
    dropout = _dropout(inputs)
    sums, summary, mixed = _by_layer(inputs.layers, states[:, :rows], summaries, all_mixed)
    w1, b1, w2 = _by_layer(inputs.layers, inputs.w1.mT, inputs.b1, inputs.w2.mT)
    hidden = torch.empty_like(sums[0])

    run("gcn_begin", x=inputs.x, states=states, summary=summary[0])
    for layer in range(inputs.layers):
        if layer:
            run("gcn_summarize", before=sums[layer - 1], state=sums[layer], summary=summary[layer])
        torch.mm(summary[layer], w1[layer], out=mixed[layer])
        run("gcn_expand", **dropout, layer=layer, mixed=mixed[layer], b1=b1[layer], hidden=hidden)
        sums[layer].addmm_(hidden, w2[layer])
    run("gcn_end", before=sums[-1], out=out)


def backward(inputs: Inputs, saved: list[Tensor], grads: list[Tensor], needed: Container[str]) -> Gradients:
    states, summaries, all_mixed = saved
    B, _, d = inputs.x.shape
    layers, stack = inputs.layers, len(inputs.w1)
    run, rows = _stages(inputs)
    dropout = _dropout(inputs)
    found = {name: torch.empty_like(getattr(inputs, name)) for name in ("x", "w1", "w2")}
    found["factor"] = torch.zeros_like(inputs.factor, dtype=torch.float32)
    all_grad_mixed = torch.empty_like(all_mixed)
    b1_parts = inputs.x.new_empty(layers, B, d)
    sums, mixed, grad_mixed, grad_b1 = _by_layer(
        layers, states[:, :rows], all_mixed, all_grad_mixed, b1_parts
    )
    w1, b1, w2, grad_w2 = _by_layer(layers, inputs.w1, inputs.b1, inputs.w2, found["w2"])
    grad_sum = torch.empty_like(sums[0])
    hidden = torch.empty_like(grad_sum)
    grad_summary = torch.empty_like(mixed[0])
    flow = {"grad_sum": grad_sum, "grad_summary": grad_summary, "grad_factor": found["factor"]}

    run("gcn_end_backward", before=sums[-1], grad_out=grads[0], grad_sum=grad_sum)
    for layer in reversed(range(layers)):
        torch.mm(grad_sum, w2[layer], out=hidden)
        run(
            "gcn_expand_backward", **dropout, layer=layer, mixed=mixed[layer], b1=b1[layer], hidden=hidden,
            grad_mixed=grad_mixed[layer], grad_b1=grad_b1[layer], grad_factor=found["factor"],
        )  # fmt: skip
        if "w2" in needed:
            adds_to_later_layers = stack == 1 and layer + 1 < layers
            grad_w2[layer].addmm_(grad_sum.T, hidden, beta=int(adds_to_later_layers))
        torch.mm(grad_mixed[layer], w1[layer], out=grad_summary)
        if layer:
            run("gcn_summarize_backward", **flow, before=sums[layer - 1])
    run("gcn_begin_backward", **flow, x=inputs.x, grad_x=found["x"])

    if "w1" in needed:
        shape = stack, layers // stack * len(grad_summary), d  # tied layers join into one long product
        torch.bmm(all_grad_mixed.view(shape).mT, summaries.view(shape), out=found["w1"])
    return found | {"b1": b1_parts.view(stack, layers // stack * B, d).sum(1)}
