"""After the pairwise scores, one launch each way does the softmax, the gate and the values."""

from collections.abc import Container

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..gpu.functions import (
    INFINITY,
    LOWEST,
    kept,
    multiply,
    only_if,
    program,
    read,
    softmax_scale,
    softmax_update,
    span,
)
from ..gpu.launch import Block, Kernel, Length, Pointer, constexpr
from ..pairwise.triton import score, score_backward
from ..registry import Gradients
from . import Inputs
from .cpu import allocate

__all__ = ["allocate", "backward", "forward"]


@triton.jit
def _gate(gate: Pointer, at: Block, real: Block) -> Block:
    return real.to(tl.float32) if gate is None else read(gate + at, real)


@Kernel
def attend_forward(
    scores: Pointer, value: Pointer, gate: Pointer, mask: Pointer,
    out: Pointer, weights: Pointer, shares: Pointer, N: Length, S: Length,
    d: constexpr, PARTS: constexpr, ROWS: constexpr, KEYS: constexpr, COLUMNS: constexpr,
    PRECISION: constexpr,
) -> None:  # fmt: skip
    tile, part = program() // PARTS, program() % PARTS
    b, row = tile // tl.cdiv(N, ROWS), span(tile % tl.cdiv(N, ROWS) * ROWS, ROWS)
    rows, column = (b * N + row)[:, None] * S, span(part * COLUMNS, COLUMNS)
    top, mass = tl.full([ROWS], LOWEST, tl.float32), tl.zeros([ROWS], tl.float32)
    for first in range(0, S, KEYS):
        key = span(first, KEYS)
        live = (row < N)[:, None] & kept(mask, b, key, S)
        top, mass = softmax_update(top, mass, tl.load(scores + rows + key, live, other=-INFINITY))
    total = tl.zeros([ROWS, COLUMNS], tl.float32)
    for first in range(0, S, KEYS):
        key = span(first, KEYS)
        real = kept(mask, b, key, S)
        live, writes = (row < N)[:, None] & real, only_if((row < N)[:, None] & (key < S), part == 0)
        share = tl.exp(read(scores + rows + key, live) - top[:, None]) * softmax_scale(mass)[:, None]
        share = tl.where(live, share, 0.0)
        gated = (share * _gate(gate, b * S + key, real)).to(value.dtype.element_ty)
        tl.store(shares + rows + key, share, writes)
        tl.store(weights + rows + key, gated, writes)
        values = tl.load(value + (b * S + key)[:, None] * d + column, real[:, None] & (column < d), other=0.0)
        total = tl.dot(gated, values, total, input_precision=PRECISION)
    tl.store(out + (b * N + row)[:, None] * d + column, total, (row < N)[:, None] & (column < d))


@triton.jit
def _to_scores(
    shares: Pointer, value: Pointer, gate: Pointer, mask: Pointer, grad_out: Pointer,
    grad_weights: Pointer, grad_scores: Pointer, grad_gate: Pointer,
    b: Block, tile: Block, N: Block, S: Block,
    d: constexpr, ROWS: constexpr, KEYS: constexpr, COLUMNS: constexpr, PRECISION: constexpr,
) -> None:  # fmt: skip
    row, mean = span(tile * ROWS, ROWS), tl.zeros([ROWS], tl.float32)
    for first in range(0, S, KEYS):
        key, grad = span(first, KEYS), tl.zeros([ROWS, KEYS], tl.float32)
        real = kept(mask, b, key, S)
        at, live = (b * N + row)[:, None] * S + key, (row < N)[:, None] & real
        grad = multiply(
            grad,
            grad_out + (b * N + row) * d,
            row < N,
            1,
            value + (b * S + key) * d,
            real,
            1,
            d,
            COLUMNS,
            PRECISION,
        )
        if grad_weights is not None:
            grad += read(grad_weights + at, live)
        grad = tl.where(live, grad * read(shares + at, live), 0.0)
        if gate is not None:
            tl.store(grad_gate + (b * tl.cdiv(N, ROWS) + tile) * S + key, tl.sum(grad, 0), key < S)
        grad *= _gate(gate, b * S + key, real)
        mean += tl.sum(grad, 1)
        tl.store(grad_scores + at, grad, live)
    tl.debug_barrier()
    for first in range(0, S, KEYS):
        key = span(first, KEYS)
        at, live = (b * N + row)[:, None] * S + key, (row < N)[:, None] & kept(mask, b, key, S)
        grad = read(grad_scores + at, live) - read(shares + at, live) * mean[:, None]
        tl.store(grad_scores + at, grad, live)


@Kernel
def attend_backward(
    shares: Pointer, value: Pointer, gate: Pointer, mask: Pointer, grad_out: Pointer,
    grad_weights: Pointer, grad_scores: Pointer, grad_value: Pointer, grad_gate: Pointer,
    N: Length, S: Length,
    d: constexpr, PARTS: constexpr, ROWS: constexpr, KEYS: constexpr, COLUMNS: constexpr,
    PRECISION: constexpr,
) -> None:  # fmt: skip
    """A sample's jobs are its tiles of queries, and then its tiles of values."""
    tiles = tl.cdiv(N, ROWS)
    jobs = tiles + tl.cdiv(S, KEYS) * PARTS
    b, job = program() // jobs, program() % jobs
    if job < tiles:
        _to_scores(
            shares, value, gate, mask, grad_out, grad_weights, grad_scores, grad_gate,
            b, job, N, S, d, ROWS, KEYS, COLUMNS, PRECISION,
        )  # fmt: skip
    else:
        key, column = (
            span((job - tiles) // PARTS * KEYS, KEYS),
            span((job - tiles) % PARTS * COLUMNS, COLUMNS),
        )
        real, total = kept(mask, b, key, S), tl.zeros([KEYS, COLUMNS], tl.float32)
        for first in range(0, N, ROWS):
            row = span(first, ROWS)
            share = read(shares + (b * N + row) * S + key[:, None], real[:, None] & (row < N))
            grad = tl.load(
                grad_out + (b * N + row)[:, None] * d + column, (row < N)[:, None] & (column < d), other=0.0
            )
            total = tl.dot(share.to(grad.dtype), grad, total, input_precision=PRECISION)
        total = tl.where(real[:, None], total * _gate(gate, b * S + key, real)[:, None], 0.0)
        tl.store(grad_value + (b * S + key)[:, None] * d + column, total, (key < S)[:, None] & (column < d))


def forward(a: Inputs, out: Tensor, weights: Tensor, shares: Tensor) -> None:
    (B, N, S), d, scores = shares.shape, out.shape[2], torch.empty_like(shares)
    score(a.pairs(), scores)
    run = attend_forward.on(out)
    parts = max(1, run.blocks(d, "COLUMNS"))
    run(
        B * run.blocks(N, "ROWS") * parts, scores=scores, value=a.value, gate=a.gate, mask=a.mask,
        out=out, weights=weights, shares=shares, N=N, S=S, d=d, PARTS=parts,
    )  # fmt: skip


def backward(a: Inputs, saved: list[Tensor], grads: list[Tensor | None], needed: Container[str]) -> Gradients:
    (shares,), (grad_out, grad_weights), run = saved, grads, attend_backward.on(a.value)
    (B, N, S), d = shares.shape, a.value.shape[2]
    tiles, parts = run.blocks(N, "ROWS"), max(1, run.blocks(d, "COLUMNS"))
    grad_scores, grad_value = torch.empty_like(shares), torch.empty_like(a.value)
    grad_gate = None if a.gate is None else shares.new_empty(B, tiles, S)
    run(
        B * (tiles + run.blocks(S, "KEYS") * parts),
        shares=shares, value=a.value, gate=a.gate, mask=a.mask,
        grad_out=a.value.new_zeros(B, N, d) if grad_out is None else grad_out,
        grad_weights=grad_weights, grad_scores=grad_scores, grad_value=grad_value,
        grad_gate=grad_gate, N=N, S=S, d=d, PARTS=parts,
    )  # fmt: skip
    found = score_backward(a.pairs(), grad_scores)
    return {
        "query": found["source"],
        "key": found["target"],
        "weight": found["weight"],
        "value": grad_value,
        "gate": None if grad_gate is None else grad_gate.sum(1),
    }
