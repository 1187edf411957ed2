"""A large graph is shared among programs, so each step takes a launch: it needs all of the step before."""

import triton
import triton.language as tl

from ...gpu.functions import (
    LOWEST,
    grid,
    kept,
    only_if,
    product_down,
    product_of_others,
    read,
    sigmoid,
    softmax_scale,
    softmax_update,
    span,
    union_down,
)
from ...gpu.launch import Block, Kernel, Length, Pointer, constexpr
from .edges import NOISY_OR, SOFTMAX, read_logits


@Kernel
def propagate_begin(
    start: Pointer, logits: Pointer, bias: Pointer, mask: Pointer, edge_mask: Pointer,
    out: Pointer, path: Pointer, normalizers: Pointer, N: Length, steps: Length, normalized: Length,
    ROWS: constexpr, COLUMNS: constexpr,
) -> None:  # fmt: skip
    """A program finds the maximum and the softmax's scale of some sources at one step, or copies `start`.

    Grid: (B, normalized + 1, N / ROWS), where `normalized` is how many steps reach the last softmax.
    start, mask: [B, N]. logits: [B, steps, N, N]. bias: [steps]. edge_mask: [B, N, N].
    out, and its float32 copy path: [B, steps + 1, N]. normalizers: [B, steps, 2, N].
    """
    sample, step, row_block = grid(normalized + 1, tl.cdiv(N, ROWS))
    i = span(row_block * ROWS, ROWS)
    if step == normalized:
        initial = read(start + sample * N + i, kept(mask, sample, i, N))
        tl.store(path + sample * (steps + 1) * N + i, initial, i < N)
        tl.store(out + sample * (steps + 1) * N + i, initial, i < N)
    else:
        scores = logits + (sample * steps + step) * N * N
        top = tl.full([ROWS], LOWEST, tl.float32)
        total = tl.zeros([ROWS], tl.float32)
        for first in range(0, N, COLUMNS):
            tile, _allowed = read_logits(
                scores, bias, mask, edge_mask, sample, step, i, span(first, COLUMNS), N
            )
            top, total = softmax_update(top, total, tile)
        own = normalizers + (sample * steps + step) * 2 * N + i
        tl.store(own, top, i < N)
        tl.store(own + N, softmax_scale(total), i < N)


@Kernel
def propagate_step(
    logits: Pointer, bias: Pointer, mask: Pointer, edge_mask: Pointer,
    out: Pointer, path: Pointer, normalizers: Pointer, N: Length, steps: Length, step: Length,
    NORM: constexpr, ROWS: constexpr, COLUMNS: constexpr,
) -> None:  # fmt: skip
    """A program gathers what arrives at some targets of one graph.

    Grid: (B, N / COLUMNS). The pointers are `propagate_begin`'s.
    """
    sample, _, column_block = grid(1, tl.cdiv(N, COLUMNS))
    j = span(column_block * COLUMNS, COLUMNS)
    logits += (sample * steps + step) * N * N
    normalizers += (sample * steps + step) * 2 * N
    first_node = (sample * (steps + 1) + step) * N
    total = tl.zeros([ROWS, COLUMNS], tl.float32)
    for first in range(0, N, ROWS):
        i = span(first, ROWS)
        tile, _allowed = read_logits(logits, bias, mask, edge_mask, sample, step, i, j, N)
        if NORM == SOFTMAX:
            p = (
                tl.exp(tile - read(normalizers + i, i < N)[:, None])
                * read(normalizers + N + i, i < N)[:, None]
            )
        else:
            p = sigmoid(tile)
        sent = read(path + first_node + i, i < N)[:, None] * p
        total += sent * (1 - total) if NORM == NOISY_OR else sent
    arrived = union_down(total) if NORM == NOISY_OR else tl.sum(total, 0)
    arrived = tl.where(kept(mask, sample, j, N), arrived, 0.0)
    tl.store(path + first_node + N + j, arrived, j < N)
    tl.store(out + first_node + N + j, arrived, j < N)


@Kernel
def propagate_products(
    logits: Pointer, bias: Pointer, mask: Pointer, edge_mask: Pointer, path: Pointer, products: Pointer,
    N: Length, steps: Length, step: Length, ROWS: constexpr, COLUMNS: constexpr,
) -> None:  # fmt: skip
    """For a noisy-or's backward, a program multiplies the factors `1 - m p` of some targets.

    Grid: (B, N / COLUMNS). The first five pointers are `propagate_step`'s.
    products: [B, 2, N], the product of each target's non-zero factors, and the number of the others.
    """
    sample, _, column_block = grid(1, tl.cdiv(N, COLUMNS))
    j = span(column_block * COLUMNS, COLUMNS)
    logits += (sample * steps + step) * N * N
    product = tl.full([ROWS, COLUMNS], 1.0, tl.float32)
    zeros = tl.zeros([COLUMNS], tl.float32)
    for first in range(0, N, ROWS):
        i = span(first, ROWS)
        tile, _allowed = read_logits(logits, bias, mask, edge_mask, sample, step, i, j, N)
        factor = 1 - read(path + (sample * (steps + 1) + step) * N + i, i < N)[:, None] * sigmoid(tile)
        product *= tl.where(factor == 0, 1.0, factor)
        zeros += tl.sum((factor == 0).to(tl.float32), 0)
    tl.store(products + 2 * sample * N + j, product_down(product), j < N)
    tl.store(products + (2 * sample + 1) * N + j, zeros, j < N)


@triton.jit
def _mass_gradient(direct: Pointer, returned: Pointer, real: Block, is_last: Block) -> Block:
    """The caller's gradient of some nodes' mass, plus what the later steps sent back, if there are any."""
    return read(direct, real) + read(returned, only_if(real, is_last == 0))


@Kernel
def propagate_step_backward(
    logits: Pointer, bias: Pointer, mask: Pointer, edge_mask: Pointer, path: Pointer, products: Pointer,
    grad_path: Pointer, returned: Pointer, grad_start: Pointer, grad_logits: Pointer, bias_parts: Pointer,
    N: Length, steps: Length, step: Length, NORM: constexpr, ROWS: constexpr, COLUMNS: constexpr,
) -> None:  # fmt: skip
    """A program gives some sources' edges their gradient, and sums what returns to those sources.

    Grid: (B, N / ROWS). The first six pointers are `propagate_products`'s.
    grad_path, and returned, which holds what each step sends back: [B, steps + 1, N]. grad_start: [B, N].
    grad_logits: like `logits`, and zero at masked edges. bias_parts: [B, N / ROWS, steps].
    """
    sample, _, row_block = grid(1, tl.cdiv(N, ROWS))
    i = span(row_block * ROWS, ROWS)
    logits += (sample * steps + step) * N * N
    grad_logits += (sample * steps + step) * N * N
    first_node = (sample * (steps + 1) + step) * N
    real = kept(mask, sample, i, N)
    mass = read(path + first_node + i, i < N)[:, None]
    direct = read(grad_path + first_node + i, only_if(real, step == 0))
    to_mass = tl.zeros([ROWS], tl.float32)
    to_bias = tl.zeros([ROWS], tl.float32)  # a softmax cancels the bias
    if NORM == SOFTMAX:
        top = tl.full([ROWS], LOWEST, tl.float32)
        total = tl.zeros([ROWS], tl.float32)
        for first in range(0, N, COLUMNS):
            j = span(first, COLUMNS)
            tile, allowed = read_logits(logits, bias, mask, edge_mask, sample, step, i, j, N)
            own = first_node + N + j
            arriving = _mass_gradient(
                grad_path + own, returned + own, kept(mask, sample, j, N), step + 1 == steps
            )
            earlier_top = top
            top, total = softmax_update(top, total, tile)
            to_mass = to_mass * tl.exp(earlier_top - top) + tl.sum(tl.exp(tile - top[:, None]) * arriving, 1)
        scale = softmax_scale(total)
        to_mass *= scale
    for first in range(0, N, COLUMNS):
        j = span(first, COLUMNS)
        tile, allowed = read_logits(logits, bias, mask, edge_mask, sample, step, i, j, N)
        own = first_node + N + j
        arriving = _mass_gradient(
            grad_path + own, returned + own, kept(mask, sample, j, N), step + 1 == steps
        )
        if NORM == SOFTMAX:
            p = tl.exp(tile - top[:, None]) * scale[:, None]
            grad = tl.where(allowed, mass * p * (arriving - to_mass[:, None]), 0.0)
        else:
            p = sigmoid(tile)
            grad = arriving * p
            if NORM == NOISY_OR:
                own_product = products + 2 * sample * N + j
                grad *= product_of_others(
                    1 - mass * p, read(own_product, j < N), read(own_product + N, j < N)
                )
            to_mass += tl.sum(tl.where(allowed, grad, 0.0), 1)
            grad = tl.where(allowed, grad * mass * (1 - p), 0.0)
            to_bias += tl.sum(grad, 1)
        tl.store(grad_logits + i[:, None] * N + j, grad, (i < N)[:, None] & (j < N))
    tl.store(returned + first_node + i, to_mass, i < N)
    tl.store(grad_start + sample * N + i, tl.where(real, to_mass + direct, 0.0), only_if(i < N, step == 0))
    if bias is not None:
        tl.store(bias_parts + tl.program_id(0).to(tl.int64) * steps + step, tl.sum(to_bias, 0))
