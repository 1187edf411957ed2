"""After the pairwise scores, one launch each way does the softmax, the gate, dropout and the values.

A *step* is one (sample, head). A masked pair has the score -inf, which is all that these kernels know of
masks. Its saved share is -inf too, so that backward can tell it from a share that underflowed to zero.
With `p` the shares, `m` the gate times dropout's factor, and `w = p m`:

    d w      = d out valueᵀ + d weights        d gate  = Σ_i d w p m / gate
    d scores = p (m d w - Σ_j p m d w)         d value = wᵀ d out
"""

from collections.abc import Container
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..gpu.functions import (
    INFINITY,
    LOWEST,
    dot,
    dropout_factors,
    grid,
    multiply,
    only_if,
    read,
    softmax_scale,
    softmax_update,
    span,
)
from ..gpu.launch import Block, Kernel, Length, LongLength, Pointer, constexpr
from ..pairwise import Pairs
from ..pairwise.triton import count_planes, score, score_backward
from ..registry import Gradients
from . import Inputs


@triton.jit
def _read_scores(pointers: Pointer, inside: Block, plane_size: Block, PLANES: constexpr) -> Block:
    tile = tl.load(pointers, inside, other=-INFINITY)
    for plane in tl.range(1, PLANES, loop_unroll_factor=8):
        tile += read(pointers + plane * plane_size, inside)
    return tile


@triton.jit
def _read_shares(pointers: Pointer, inside: Block) -> tuple[Block, Block]:
    """A tile of saved shares, and which of its pairs are not masked."""
    tile = tl.load(pointers, inside, other=-INFINITY)
    return tile, tile != -INFINITY


@triton.jit
def _gated(tile: Block, allowed: Block, gate: Pointer, sample: Block, key: Block, S: Block) -> Block:
    """`tile` times the gate, and zero at masked pairs, whose gate may hold NaN."""
    if gate is not None:
        tile *= read(gate + sample * S + key, key < S)
    return tl.where(allowed, tile, 0.0)


@triton.jit
def _dropped(
    share: Block, seed: Pointer, row: Block, first_key: Block, threshold: Block, scale: Block
) -> Block:
    if seed is not None:
        share *= dropout_factors(seed, 0, row, first_key, threshold, scale, share.shape[1])
    return share


@Kernel
def attend_forward(
    planes: Pointer, value: Pointer, gate: Pointer, seed: Pointer,
    out: Pointer, weights: Pointer, shares: Pointer,
    H: Length, N: Length, S: Length, plane_size: LongLength, threshold: Length, scale: tl.float32,
    d: constexpr, PLANES: constexpr, PARTS: constexpr,
    ROWS: constexpr, KEYS: constexpr, COLUMNS: constexpr, PRECISION: constexpr,
) -> None:  # fmt: skip
    """A program normalises some queries' scores, and gives them some columns of the weighted values.

    Grid: (B H, N / ROWS, PARTS), where PARTS is d / COLUMNS. The first part writes `shares` and `weights`.
    planes: [PLANES, B, H, N, S], whose sum is the scores. weights, shares: [B, H, N, S].
    value: [B, H, S, d]. gate: [B, S]. seed: [1]. out: [B, H, N, d].
    """
    step, row_block, part = grid(tl.cdiv(N, ROWS), PARTS)
    query = span(row_block * ROWS, ROWS)
    row = step * N + query
    column = span(part * COLUMNS, COLUMNS)
    top = tl.full([ROWS], LOWEST, tl.float32)
    mass = tl.zeros([ROWS], tl.float32)
    tile = tl.zeros([ROWS, KEYS], tl.float32)
    # Backwards, so that the second pass finds its first tile in registers. Mostly that is the only one.
    for back in range(tl.cdiv(S, KEYS)):
        key = span((tl.cdiv(S, KEYS) - 1 - back) * KEYS, KEYS)
        inside = (query < N)[:, None] & (key < S)
        tile = _read_scores(planes + row[:, None] * S + key, inside, plane_size, PLANES)
        top, mass = softmax_update(top, mass, tile)

    total = tl.zeros([ROWS, COLUMNS], tl.float32)
    for first in range(0, S, KEYS):
        key = span(first, KEYS)
        offset = row[:, None] * S + key
        inside = (query < N)[:, None] & (key < S)
        values = tl.load(
            value + (step * S + key)[:, None] * d + column, (key < S)[:, None] & (column < d), other=0.0
        )
        if first > 0:
            tile = _read_scores(planes + offset, inside, plane_size, PLANES)
        allowed = tile != -INFINITY
        share = tl.exp(tile - top[:, None]) * softmax_scale(mass)[:, None]
        tl.store(shares + offset, tl.where(allowed, share, -INFINITY), only_if(inside, part == 0))
        weight = _gated(share, allowed, gate, step // H, key, S)
        weight = _dropped(weight, seed, row, first, threshold, scale).to(value.dtype.element_ty)
        if weights is not None:
            tl.store(weights + offset, weight, only_if(inside, part == 0))
        seen = tl.max(allowed.to(tl.int32), 0) > 0  # any other key's value may hold NaN
        total = dot(weight, tl.where(seen[:, None], values, tl.zeros_like(values)), total, PRECISION)
    total = tl.where(mass[:, None] == 0, 0.0, total)
    tl.store(out + row[:, None] * d + column, total, (query < N)[:, None] & (column < d))


@Kernel
def attend_backward(
    shares: Pointer, value: Pointer, gate: Pointer, seed: Pointer, grad_out: Pointer, grad_weights: Pointer,
    grad_scores: Pointer, grad_value: Pointer, gate_parts: Pointer,
    B: Length, H: Length, N: Length, S: Length, threshold: Length, scale: tl.float32, d: constexpr,
    PARTS: constexpr, ROWS: constexpr, KEYS: constexpr, COLUMNS: constexpr, DEPTH: constexpr,
    PRECISION: constexpr,
) -> None:  # fmt: skip
    """A program gives either some queries the gradient of their scores, or one tile of values its own.

    Grid: (B, H, N / ROWS + PARTS S / KEYS), the queries' programs first.
    shares, grad_weights, grad_scores: [B, H, N, S]. value, grad_value: [B, H, S, d]. gate: [B, S]. seed: [1].
    grad_out: [B, H, N, d]. gate_parts: [H, N / ROWS, B, S].
    """
    row_blocks = tl.cdiv(N, ROWS)
    sample, head, job = grid(H, row_blocks + tl.cdiv(S, KEYS) * PARTS)
    step = sample * H + head
    if job < row_blocks:
        query = span(job * ROWS, ROWS)
        row = step * N + query
        # The first pass stores `p m d w` and sums it. The second subtracts `p` times that sum, except
        # from the last tile, by which the sum was complete.
        mean = tl.zeros([ROWS], tl.float32)
        for first in range(0, S, KEYS):
            key = span(first, KEYS)
            offset = row[:, None] * S + key
            inside = (query < N)[:, None] & (key < S)
            share, allowed = _read_shares(shares + offset, inside)
            grad = tl.zeros([ROWS, KEYS], tl.float32)
            if grad_weights is not None:
                grad = read(grad_weights + offset, inside)
            values = value + (step * S + key) * d
            grad = multiply(grad, grad_out + row * d, query < N, values, key < S, d, DEPTH, PRECISION)
            grad = tl.where(allowed, grad * _dropped(share, seed, row, first, threshold, scale), 0.0)
            if gate is not None:
                own_part = gate_parts + ((head * row_blocks + job) * B + sample) * S
                tl.store(own_part + key, tl.sum(grad, 0), key < S)
            grad = _gated(grad, allowed, gate, sample, key, S)
            mean += tl.sum(grad, 1)
            if first + KEYS >= S:
                grad = tl.where(allowed, grad - share * mean[:, None], 0.0)
            tl.store(grad_scores + offset, grad, inside)
        for first in range(0, S - KEYS, KEYS):
            key = span(first, KEYS)
            offset = row[:, None] * S + key
            inside = (query < N)[:, None] & (key < S)
            share, allowed = _read_shares(shares + offset, inside)
            tl.debug_barrier()  # other threads wrote what is read here
            grad = tl.where(allowed, read(grad_scores + offset, inside) - share * mean[:, None], 0.0)
            tl.debug_barrier()  # and may hold copies of it
            tl.store(grad_scores + offset, grad, inside)
    else:
        first_key = (job - row_blocks) // PARTS * KEYS
        key = span(first_key, KEYS)
        column = span((job - row_blocks) % PARTS * COLUMNS, COLUMNS)
        total = tl.zeros([KEYS, COLUMNS], tl.float32)
        for first in range(0, N, ROWS):
            query = span(first, ROWS)
            row = step * N + query
            share, allowed = _read_shares(shares + row[:, None] * S + key, (query < N)[:, None] & (key < S))
            weight = _gated(share, allowed, gate, sample, key, S)
            weight = _dropped(weight, seed, row, first_key, threshold, scale)
            incoming = tl.load(
                grad_out + row[:, None] * d + column, (query < N)[:, None] & (column < d), other=0.0
            )
            total = dot(tl.trans(weight.to(incoming.dtype)), incoming, total, PRECISION)
        tl.store(
            grad_value + (step * S + key)[:, None] * d + column, total, (key < S)[:, None] & (column < d)
        )


def allocate(inputs: Inputs) -> list[Tensor]:
    """The output, the weights, and the shares."""
    rows = inputs.query.shape[:-1]
    S, d = inputs.value.shape[-2:]
    new = inputs.value.new_empty
    return [
        new(*rows, d),
        new(*rows, S) if inputs.return_weights else new(0),
        new(*rows, S, dtype=torch.float32),
    ]


def _pairs(inputs: Inputs) -> Pairs:
    """`Inputs.pairs` without its views, which cost as much host time as a launch."""
    return Pairs(
        inputs.query,
        inputs.key,
        inputs.weight,
        target_mask=inputs.mask,
        edges=inputs.edges,
        edge_weight=inputs.edge_weight,
        edge_mask=inputs.pair_mask,
        relu=inputs.relu,
        negative_slope=inputs.negative_slope,
    )


def _shared(inputs: Inputs) -> dict[str, Any]:
    """The arguments of both kernels."""
    shape = inputs.value.shape
    return {
        "value": inputs.value,
        "gate": inputs.gate,
        "seed": None if inputs.dropout_scale == 1 else inputs.seed,
        "H": shape[1] if len(shape) == 4 else 1,
        "N": inputs.query.shape[-2],
        "S": shape[-2],
        "d": shape[-1],
        "threshold": inputs.dropout_threshold,
        "scale": inputs.dropout_scale,
    }


def forward(inputs: Inputs, out: Tensor, weights: Tensor, shares: Tensor) -> None:
    pairs = _pairs(inputs)
    plane_count = count_planes(pairs)
    plane_size = shares.numel()
    planes = shares.new_empty(plane_count, plane_size)
    score(pairs, planes, plane_count)
    shared = _shared(inputs)
    run = attend_forward.on(out)
    parts = max(1, run.blocks(shared["d"], "COLUMNS"))
    run(
        out.shape[0] * shared["H"] * run.blocks(shared["N"], "ROWS") * parts, **shared,
        planes=planes, out=out, weights=weights if inputs.return_weights else None,
        shares=shares, plane_size=plane_size, PLANES=plane_count, PARTS=parts,
    )  # fmt: skip


def backward(
    inputs: Inputs, saved: list[Tensor], grads: list[Tensor | None], needed: Container[str]
) -> Gradients:
    (shares,) = saved
    grad_out, grad_weights = grads
    shared = _shared(inputs)
    B = shares.shape[0]
    H = shared["H"]
    S = shared["S"]
    d = shared["d"]
    if grad_out is None:
        grad_out = inputs.value.new_zeros(*shares.shape[:-1], d)
    run = attend_backward.on(inputs.value)
    row_blocks = run.blocks(shared["N"], "ROWS")
    parts = max(1, run.blocks(d, "COLUMNS"))
    grad_scores = torch.empty_like(shares)
    grad_value = torch.empty_like(inputs.value)
    gate_parts = None if inputs.gate is None else shares.new_empty(H * row_blocks, B * S)
    run(
        B * H * (row_blocks + run.blocks(S, "KEYS") * parts), **shared,
        shares=shares, grad_out=grad_out, grad_weights=grad_weights if inputs.return_weights else None,
        grad_scores=grad_scores, grad_value=grad_value, gate_parts=gate_parts, B=B, PARTS=parts,
    )  # fmt: skip
    found = score_backward(_pairs(inputs), grad_scores, gate_parts, inputs.gate, with_edges="edges" in needed)
    return {
        "query": found["source"],
        "key": found["target"],
        "weight": found["weight"],
        "value": grad_value,
        "gate": found["other"],
        "edges": found.get("edges"),
        "edge_weight": found["edge_weight"],
    }
