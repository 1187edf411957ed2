"""A small graph fits one tile, so one program takes it through all its steps, with the mass in registers.

The steps' norms travel in one integer, two bits each.
"""

import triton
import triton.language as tl

from ...gpu.functions import (
    LOWEST,
    kept,
    only_if,
    product_down,
    product_of_others,
    program,
    read,
    sigmoid,
    softmax_scale,
    span,
    union_down,
)
from ...gpu.launch import Block, Kernel, Length, LongLength, Pointer, constexpr
from .edges import NOISY_OR, SOFTMAX, allowed_edges, shifted

MOST_STEPS = 31


@triton.jit
def _weights(tile: Block, norm: Block) -> Block:
    if norm == SOFTMAX:
        powers = tl.exp(tile - tl.maximum(tl.max(tile, 1), LOWEST)[:, None])
        p = powers * softmax_scale(tl.sum(powers, 1))[:, None]
    else:
        p = sigmoid(tile)
    return p


@Kernel
def propagate_whole(
    start: Pointer, logits: Pointer, bias: Pointer, mask: Pointer, edge_mask: Pointer,
    out: Pointer, path: Pointer, N: Length, steps: Length, norms: LongLength, NODES: constexpr,
) -> None:  # fmt: skip
    """A program moves one graph's mass through all steps.

    Grid: (B).
    start, mask: [B, N]. logits: [B, steps, N, N]. bias: [steps]. edge_mask: [B, N, N].
    out, and its float32 copy path: [B, steps + 1, N].
    """
    sample = program()
    node = span(0, NODES)
    real = kept(mask, sample, node, N)
    allowed = allowed_edges(mask, edge_mask, sample, node, node, N)
    edge = tl.arange(0, NODES)[:, None] * N + tl.arange(0, NODES)
    logits += sample * steps * N * N
    own = sample * (steps + 1) * N + node
    mass = read(start + sample * N + node, real)
    upcoming = read(logits + edge, only_if(allowed, steps > 0))  # one step ahead, which hides the wait
    for step in range(steps):
        tl.store(path + own, mass, node < N)
        tl.store(out + own, mass, node < N)
        own += N
        tile = shifted(upcoming, allowed, bias, step)
        logits += N * N
        upcoming = read(logits + edge, only_if(allowed, step + 1 < steps))
        norm = norms >> 2 * step & 3
        sent = mass[:, None] * _weights(tile, norm)
        mass = tl.where(real, union_down(sent) if norm == NOISY_OR else tl.sum(sent, 0), 0.0)
    tl.store(path + own, mass, node < N)
    tl.store(out + own, mass, node < N)


@Kernel
def propagate_whole_backward(
    logits: Pointer, bias: Pointer, mask: Pointer, edge_mask: Pointer, path: Pointer,
    grad_path: Pointer, grad_start: Pointer, grad_logits: Pointer, bias_parts: Pointer,
    N: Length, steps: Length, norms: LongLength, NODES: constexpr,
) -> None:  # fmt: skip
    """A program takes one graph's gradient back through all steps.

    Grid: (B). The first five pointers are `propagate_whole`'s. grad_path: [B, steps + 1, N].
    grad_start: [B, N]. grad_logits: like `logits`, and zero at masked edges. bias_parts: [B, steps].
    """
    sample = program()
    node = span(0, NODES)
    real = kept(mask, sample, node, N)
    allowed = allowed_edges(mask, edge_mask, sample, node, node, N)
    edge = tl.arange(0, NODES)[:, None] * N + tl.arange(0, NODES)
    first_edge = ((sample + 1) * steps - 1) * N * N
    own = (sample * (steps + 1) + steps) * N + node
    arriving = read(grad_path + own, real)
    upcoming = read(logits + first_edge + edge, only_if(allowed, steps > 0))
    for back in range(steps):
        step = steps - 1 - back
        own -= N
        mass = read(path + own, node < N)[:, None]
        direct = read(grad_path + own, real)
        tile = shifted(upcoming, allowed, bias, step)
        upcoming = read(logits + first_edge - N * N + edge, only_if(allowed, step > 0))
        norm = norms >> 2 * step & 3
        p = _weights(tile, norm)
        returned = p * arriving
        if norm == NOISY_OR:
            factor = 1 - mass * p
            nonzero_product = product_down(tl.where(factor == 0, 1.0, factor))
            returned *= product_of_others(factor, nonzero_product, tl.sum((factor == 0).to(tl.float32), 0))
        to_mass = tl.sum(tl.where(allowed, returned, 0.0), 1)
        grad = tl.where(norm == SOFTMAX, p * (arriving - to_mass[:, None]), returned * (1 - p))
        grad = tl.where(allowed, mass * grad, 0.0)
        tl.store(grad_logits + first_edge + edge, grad, (node < N)[:, None] & (node < N))
        first_edge -= N * N
        if bias is not None:  # a softmax cancels it
            tl.store(bias_parts + sample * steps + step, 0.0 if norm == SOFTMAX else tl.sum(grad))
        arriving = tl.where(real, to_mass + direct, 0.0)
    tl.store(grad_start + sample * N + node, arriving, node < N)
