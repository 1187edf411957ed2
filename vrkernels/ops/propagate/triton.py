"""A program takes one graph through its steps, in tiles of the logits.

`i` numbers sources and `j` targets, `m` is the mass, and `p` an edge's softmax or sigmoid. With `a` the
gradient of the next step's mass:

    norm       m'[j]              d m[i]          d logits[i, j]
    softmax    Σ_i m p            Σ_j p a         m p (a - d m[i])
    sigmoid    Σ_i m p            Σ_j p a         m p (1 - p) a
    noisy_or   1 - Π_i (1 - m p)  Σ_j p a others  m p (1 - p) a others

`others` is the target's product without source i.
"""

from collections.abc import Container

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..gpu.functions import (
    INFINITY,
    LOWEST,
    kept,
    only_if,
    product_down,
    product_of_others,
    program,
    read,
    sigmoid,
    softmax_scale,
    softmax_update,
    span,
    union_down,
)
from ..gpu.launch import Block, Kernel, Length, Pointer, constexpr
from ..registry import Gradients
from . import NORMS, Inputs
from .cpu import allocate

__all__ = ["allocate", "backward", "forward"]
SOFTMAX, NOISY_OR = (tl.constexpr(NORMS.index(name)) for name in ("softmax", "noisy_or"))
_STEPS_PER_LAUNCH = 15  # their norms travel in one integer, two bits each


@triton.jit
def _logits(
    logits: Pointer, shift: Block, mask: Pointer, edge_mask: Pointer,
    sample: Block, i: Block, j: Block, N: Block,
) -> tuple[Block, Block]:  # fmt: skip
    """A tile of logits, with -inf where there is no edge; and where there is one."""
    allowed = kept(mask, sample, i, N)[:, None] & kept(mask, sample, j, N)
    offset = i[:, None] * N + j
    if edge_mask is not None:
        allowed = allowed & (tl.load(edge_mask + sample * N * N + offset, allowed, other=0) != 0)
    return tl.where(allowed, read(logits + offset, allowed) + shift, -INFINITY), allowed


@triton.jit
def _shift(bias: Pointer, step: Block) -> Block:
    return tl.zeros([], tl.float32) if bias is None else tl.load(bias + step).to(tl.float32)


@triton.jit
def _normalizers(
    logits: Pointer, shift: Block, mask: Pointer, edge_mask: Pointer,
    sample: Block, i: Block, N: Block, COLUMNS: constexpr,
) -> tuple[Block, Block]:  # fmt: skip
    """The maximum and the softmax's scale of those sources' rows."""
    top = tl.full(i.shape, LOWEST, tl.float32)
    total = tl.zeros(i.shape, tl.float32)
    for first in range(0, N, COLUMNS):
        tile, _allowed = _logits(logits, shift, mask, edge_mask, sample, i, span(first, COLUMNS), N)
        top, total = softmax_update(top, total, tile)
    return top, softmax_scale(total)


@triton.jit
def _noisy_products(
    logits: Pointer, shift: Block, mask: Pointer, edge_mask: Pointer, mass: Pointer,
    sample: Block, j: Block, N: Block, ROWS: constexpr,
) -> tuple[Block, Block]:  # fmt: skip
    """For each target, the product of its non-zero `1 - m p`, and the number of the others."""
    product = tl.full([ROWS, j.shape[0]], 1.0, tl.float32)
    zeros = tl.zeros(j.shape, tl.float32)
    for first in range(0, N, ROWS):
        i = span(first, ROWS)
        tile, _allowed = _logits(logits, shift, mask, edge_mask, sample, i, j, N)
        factor = 1 - read(mass + i, i < N)[:, None] * sigmoid(tile)
        product *= tl.where(factor == 0, 1.0, factor)
        zeros += tl.sum((factor == 0).to(tl.float32), 0)
    return product_down(product), zeros


@Kernel
def propagate_forward(
    start: Pointer, logits: Pointer, bias: Pointer, mask: Pointer, edge_mask: Pointer,
    out: Pointer, path: Pointer, scratch: Pointer,
    N: Length, steps: Length, begin: Length, end: Length, norms: Length,
    ROWS: constexpr, COLUMNS: constexpr,
) -> None:  # fmt: skip
    """A program moves one graph's mass through the steps from `begin` to `end`.

    Grid: (B).
    start, mask: [B, N]. logits: [B, steps, N, N]. bias: [steps]. edge_mask: [B, N, N].
    out, and its float32 copy path: [B, steps + 1, N]. scratch: [B, 2, N], each source's maximum and scale.
    """
    sample = program()
    tops = scratch + 2 * sample * N
    scales = scratch + (2 * sample + 1) * N
    if begin == 0:
        for first in range(0, N, COLUMNS):
            j = span(first, COLUMNS)
            initial = read(start + sample * N + j, kept(mask, sample, j, N))
            tl.store(path + sample * (steps + 1) * N + j, initial, j < N)
            tl.store(out + sample * (steps + 1) * N + j, initial, j < N)
    for step in range(begin, end):
        norm = norms >> 2 * (step - begin) & 3
        mass_offset = (sample * (steps + 1) + step) * N
        scores = logits + (sample * steps + step) * N * N
        shift = _shift(bias, step)
        if norm == SOFTMAX:
            for first in range(0, N, ROWS):
                i = span(first, ROWS)
                top, scale = _normalizers(scores, shift, mask, edge_mask, sample, i, N, COLUMNS)
                tl.store(tops + i, top, i < N)
                tl.store(scales + i, scale, i < N)
        tl.debug_barrier()  # other threads wrote the mass and the normalisers
        for first_target in range(0, N, COLUMNS):
            j = span(first_target, COLUMNS)
            total = tl.zeros([ROWS, COLUMNS], tl.float32)
            for first in range(0, N, ROWS):
                i = span(first, ROWS)
                tile, _allowed = _logits(scores, shift, mask, edge_mask, sample, i, j, N)
                if norm == SOFTMAX:
                    p = tl.exp(tile - read(tops + i, i < N)[:, None]) * read(scales + i, i < N)[:, None]
                else:
                    p = sigmoid(tile)
                sent = read(path + mass_offset + i, i < N)[:, None] * p
                total += tl.where(norm == NOISY_OR, sent * (1 - total), sent)
            arrived = union_down(total) if norm == NOISY_OR else tl.sum(total, 0)
            arrived = tl.where(kept(mask, sample, j, N), arrived, 0.0)
            tl.store(path + mass_offset + N + j, arrived, j < N)
            tl.store(out + mass_offset + N + j, arrived, j < N)
        tl.debug_barrier()  # the next step overwrites the normalisers


@triton.jit
def _softmax_rows_backward(
    logits: Pointer, shift: Block, mask: Pointer, edge_mask: Pointer, arriving: Pointer,
    grad_logits: Pointer, mass: Block, sample: Block, i: Block, N: Block, COLUMNS: constexpr,
) -> Block:  # fmt: skip
    """Writes those rows' gradients, and returns that of their mass."""
    top, scale = _normalizers(logits, shift, mask, edge_mask, sample, i, N, COLUMNS)
    to_mass = tl.zeros(i.shape, tl.float32)
    for first in range(0, N, COLUMNS):
        j = span(first, COLUMNS)
        tile, allowed = _logits(logits, shift, mask, edge_mask, sample, i, j, N)
        to_mass += tl.sum(tl.exp(tile - top[:, None]) * read(arriving + j, j < N), 1) * scale
    for first in range(0, N, COLUMNS):
        j = span(first, COLUMNS)
        tile, allowed = _logits(logits, shift, mask, edge_mask, sample, i, j, N)
        sent = tl.exp(tile - top[:, None]) * (mass * scale)[:, None]
        grad = tl.where(allowed, sent * (read(arriving + j, j < N) - to_mass[:, None]), 0.0)
        tl.store(grad_logits + i[:, None] * N + j, grad, (i < N)[:, None] & (j < N))
    return to_mass


@Kernel
def propagate_backward(
    logits: Pointer, bias: Pointer, mask: Pointer, edge_mask: Pointer, path: Pointer,
    grad_path: Pointer, grad_mass: Pointer, scratch: Pointer,
    grad_start: Pointer, grad_logits: Pointer, grad_bias: Pointer,
    N: Length, steps: Length, begin: Length, end: Length, norms: Length,
    ROWS: constexpr, COLUMNS: constexpr,
) -> None:  # fmt: skip
    """A program takes one graph's gradient back through the steps from `end` to `begin`.

    Grid: (B). The first five pointers are `propagate_forward`'s.
    grad_path, and grad_mass, which adds what later steps send back: [B, steps + 1, N].
    scratch: [B, 2, N], each target's `_noisy_products`. grad_start: [B, N]. grad_logits: like `logits`,
    and zero at masked edges. grad_bias: [B, steps], a part for each graph.
    """
    sample = program()
    products = scratch + 2 * sample * N
    zero_counts = scratch + (2 * sample + 1) * N
    if end == steps:
        for first in range(0, N, COLUMNS):
            j = span(first, COLUMNS)
            last = (sample * (steps + 1) + steps) * N
            final = read(grad_path + last + j, kept(mask, sample, j, N))
            tl.store(grad_mass + last + j, final, j < N)
            tl.store(grad_start + sample * N + j, final, only_if(j < N, steps == 0))
    for back in range(end - begin):
        step = end - 1 - back
        norm = norms >> 2 * (step - begin) & 3
        mass_offset = (sample * (steps + 1) + step) * N
        logits_offset = (sample * steps + step) * N * N
        shift = _shift(bias, step)
        scores = logits + logits_offset
        grad_scores = grad_logits + logits_offset
        arriving = grad_mass + mass_offset + N
        if norm == NOISY_OR:
            for first in range(0, N, COLUMNS):
                j = span(first, COLUMNS)
                product, zeros = _noisy_products(
                    scores, shift, mask, edge_mask, path + mass_offset, sample, j, N, ROWS
                )
                tl.store(products + j, product, j < N)
                tl.store(zero_counts + j, zeros, j < N)
        tl.debug_barrier()  # other threads wrote the products and the arriving gradient
        to_bias = tl.zeros([ROWS], tl.float32)
        for first_source in range(0, N, ROWS):
            i = span(first_source, ROWS)
            mass = read(path + mass_offset + i, i < N)
            to_mass = tl.zeros([ROWS], tl.float32)
            if norm == SOFTMAX:
                to_mass = _softmax_rows_backward(
                    scores, shift, mask, edge_mask, arriving, grad_scores, mass, sample, i, N, COLUMNS
                )
            else:
                for first in range(0, N, COLUMNS):
                    j = span(first, COLUMNS)
                    tile, allowed = _logits(scores, shift, mask, edge_mask, sample, i, j, N)
                    p = sigmoid(tile)
                    grad = read(arriving + j, j < N) * p
                    if norm == NOISY_OR:
                        grad *= product_of_others(
                            1 - mass[:, None] * p, read(products + j, j < N), read(zero_counts + j, j < N)
                        )
                    to_mass += tl.sum(tl.where(allowed, grad, 0.0), 1)
                    grad = tl.where(allowed, grad * mass[:, None] * (1 - p), 0.0)
                    tl.store(grad_scores + i[:, None] * N + j, grad, (i < N)[:, None] & (j < N))
                    to_bias += tl.sum(grad, 1)
            real = kept(mask, sample, i, N)
            to_mass = tl.where(real, to_mass + read(grad_path + mass_offset + i, real), 0.0)
            tl.store(grad_mass + mass_offset + i, to_mass, i < N)
            tl.store(grad_start + sample * N + i, to_mass, only_if(i < N, step == 0))
        if bias is not None:  # a softmax cancels it, so there its gradient stays zero
            tl.store(grad_bias + sample * steps + step, tl.sum(to_bias, 0))
        tl.debug_barrier()  # the next step overwrites the products


def _launches(inputs: Inputs, path: Tensor) -> list[dict[str, object]]:
    """The arguments of each launch that the steps need."""
    B, N = inputs.start.shape
    steps = len(inputs.norms)
    launches = []
    shared = {
        "logits": inputs.logits,
        "bias": inputs.bias,
        "mask": inputs.mask,
        "edge_mask": inputs.edge_mask,
    }
    buffers = {"path": path, "scratch": path.new_empty(B, 2, N), "N": N, "steps": steps}
    for begin in range(0, max(steps, 1), _STEPS_PER_LAUNCH):
        norms = inputs.norms[begin : begin + _STEPS_PER_LAUNCH]
        packed = sum(norm << 2 * place for place, norm in enumerate(norms))
        launches.append({**shared, **buffers, "begin": begin, "end": begin + len(norms), "norms": packed})
    return launches


def _variant(inputs: Inputs) -> str:
    """A small graph fits one small tile, and fewer warps then wait at each barrier."""
    nodes = inputs.start.shape[1]
    if nodes <= 16:
        return "16"
    return "32" if nodes <= 32 else ""


def forward(inputs: Inputs, out: Tensor, path: Tensor) -> None:
    run = propagate_forward.on(inputs.start, _variant(inputs))
    for arguments in _launches(inputs, path):
        run(len(inputs.start), **arguments, start=inputs.start, out=out)


def backward(inputs: Inputs, saved: list[Tensor], grads: list[Tensor], needed: Container[str]) -> Gradients:
    (path,) = saved
    grad_mass = torch.empty_like(path)
    found = {"start": torch.empty_like(inputs.start), "logits": torch.empty_like(inputs.logits)}
    grad_bias = None if inputs.bias is None else path.new_empty(inputs.logits.shape[:2])
    run = propagate_backward.on(inputs.start, _variant(inputs))
    for arguments in reversed(_launches(inputs, path)):
        run(
            len(inputs.start), **arguments, grad_path=grads[0], grad_mass=grad_mass,
            grad_start=found["start"], grad_logits=found["logits"], grad_bias=grad_bias,
        )  # fmt: skip
    return {**found, "bias_parts": grad_bias}
