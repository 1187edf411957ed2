"""A program takes one graph through all its steps, with the three sets in registers.

The kept set is called `saved` here, as `kept` reads a mask.
"""

from collections.abc import Container

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..gpu.functions import kept, program, read, span
from ..gpu.launch import Block, Kernel, Length, Pointer, constexpr
from ..masking import keep_rows
from ..registry import Gradients
from . import OPERATIONS, Inputs, reference
from .cpu import allocate, allocate_gradients

__all__ = ["allocate", "backward", "forward"]
LEAST_MASS = tl.constexpr(reference.LEAST_MASS)
WEIGHTS = tl.constexpr(len(OPERATIONS))
_LEAST_NODES = 16


@triton.jit
def _is_real_step(step_mask: Pointer, step: Block) -> Block:
    is_real = step >= 0
    if step_mask is not None:
        is_real = tl.load(step_mask + step) != 0
    return is_real


@triton.jit
def _weights(operations: Pointer) -> tuple[Block, Block, Block, Block, Block, Block, Block, Block]:
    return (
        tl.load(operations).to(tl.float32),
        tl.load(operations + 1).to(tl.float32),
        tl.load(operations + 2).to(tl.float32),
        tl.load(operations + 3).to(tl.float32),
        tl.load(operations + 4).to(tl.float32),
        tl.load(operations + 5).to(tl.float32),
        tl.load(operations + 6).to(tl.float32),
        tl.load(operations + 7).to(tl.float32),
    )


@triton.jit
def _pick(values: Block, same: Block) -> Block:
    """The entries of `values [NODES]` for a tile's rows, where `same [ROWS, NODES]` marks each one's own."""
    return tl.sum(tl.where(same, values[None, :], 0.0), 1)


@Kernel
def word_walk_forward(
    operations: Pointer, relations: Pointer, filters: Pointer, edges: Pointer,
    mask: Pointer, step_mask: Pointer, out: Pointer, trail: Pointer,
    S: Length, N: Length, R: Length, NODES: constexpr, ROWS: constexpr,
) -> None:  # fmt: skip
    """One program runs one graph's S steps. The grid is B.

    `operations [B, S, 8]`, `relations [B, S, R]`, `filters [B, S, N]`, `edges [B, N, N, R]`,
    `mask [B, N]` and `step_mask [B, S]` are read. `out [B, S + 1, 3, N]` gets the sets, and
    `trail [B, S, 4, N]`, in float32, the sets before each step and where its move leads.
    NODES covers N, and a move reads the edges of ROWS nodes at a time.
    """
    b = program()
    j = span(0, NODES)
    inside = j < N
    real = kept(mask, b, j, N)
    current = real.to(tl.float32)
    held = tl.zeros([NODES], tl.float32)
    saved = tl.zeros([NODES], tl.float32)
    for s in range(S + 1):
        sets = out + (b * (S + 1) + s) * 3 * N + j
        tl.store(sets, current, inside)
        tl.store(sets + N, held, inside)
        tl.store(sets + 2 * N, saved, inside)
        if s < S:
            step = b * S + s
            before = trail + step * 4 * N + j
            tl.store(before, current, inside)
            tl.store(before + N, held, inside)
            tl.store(before + 2 * N, saved, inside)
            moved = tl.zeros([NODES], tl.float32)
            if _is_real_step(step_mask, step):
                shares = current / (tl.sum(current, 0) + LEAST_MASS)
                for first in range(0, N, ROWS):
                    i = span(first, ROWS)
                    pairs = edges + ((b * N + i)[:, None] * N + j) * R
                    allowed = kept(mask, b, i, N)[:, None] & real
                    transition = tl.zeros([ROWS, NODES], tl.float32)
                    for r in range(R):
                        transition += tl.load(relations + step * R + r).to(tl.float32) * read(
                            pairs + r, allowed
                        )
                    moved += tl.sum(_pick(shares, i[:, None] == j)[:, None] * transition, 0)
                moved = tl.where(real, moved, 0.0)

                skip, move, hold, merge, recall, keep, keep_both, keep_either = _weights(
                    operations + step * WEIGHTS
                )
                held_stays = skip + move + recall
                either = current + held * (1 - current)
                mixed = skip * current + move * moved + merge * either + recall * saved
                mixed += hold + keep + keep_both + keep_either
                newly_saved = keep * current + keep_both * current * held + keep_either * either
                saved = tl.where(real, (held_stays + hold + merge) * saved + newly_saved, 0.0)
                held = tl.where(real, held_stays * held + hold * current, 0.0)
                current = tl.where(real, mixed * read(filters + step * N + j, real), 0.0)
            tl.store(before + 3 * N, moved, inside)


# With `arriving` the gradient of a move's result and `shares = current / Σ current`, each kind of edge
# sends back `returning[i] = Σ edges[i, j] arriving[j]`. Its relation's gradient is `shares · returning`,
# and the shares' is the relations' sum of `returning`. The rest follows the operations' table.
@Kernel
def word_walk_backward(
    operations: Pointer, relations: Pointer, filters: Pointer, edges: Pointer,
    mask: Pointer, step_mask: Pointer, trail: Pointer, grad_out: Pointer,
    grad_operations: Pointer, grad_relations: Pointer, grad_filters: Pointer, move_ends: Pointer,
    S: Length, N: Length, R: Length, NODES: constexpr, ROWS: constexpr,
) -> None:  # fmt: skip
    """One program runs one graph's steps backwards. The grid is B.

    The inputs and `trail` are laid out as in forward, and each gradient as its tensor. If the edges
    need a gradient, `move_ends [B, S, 2, N]` gets each move's `shares` and `arriving`, in float32.
    """
    b = program()
    j = span(0, NODES)
    inside = j < N
    real = kept(mask, b, j, N)
    to_current = tl.zeros([NODES], tl.float32)
    to_held = tl.zeros([NODES], tl.float32)
    to_saved = tl.zeros([NODES], tl.float32)
    for remaining in range(S):
        step = (b + 1) * S - 1 - remaining
        incoming = grad_out + (step + b + 1) * 3 * N + j
        to_current = tl.where(real, to_current + read(incoming, real), 0.0)
        to_held = tl.where(real, to_held + read(incoming + N, real), 0.0)
        to_saved = tl.where(real, to_saved + read(incoming + 2 * N, real), 0.0)
        to_filter = tl.zeros([NODES], tl.float32)
        shares = tl.zeros([NODES], tl.float32)
        arriving = tl.zeros([NODES], tl.float32)
        to_weights = grad_operations + step * WEIGHTS
        if _is_real_step(step_mask, step):
            before = trail + step * 4 * N + j
            current = read(before, real)
            held = read(before + N, real)
            saved = read(before + 2 * N, real)
            moved = read(before + 3 * N, real)
            skip, move, hold, merge, recall, keep, keep_both, keep_either = _weights(
                operations + step * WEIGHTS
            )
            held_stays = skip + move + recall
            either = current + held * (1 - current)
            mixed = skip * current + move * moved + merge * either + recall * saved
            to_filter = tl.where(real, to_current * (mixed + hold + keep + keep_both + keep_either), 0.0)
            to_mixed = to_current * read(filters + step * N + j, real)

            both_stay = to_held * held + to_saved * saved
            tl.store(to_weights, tl.sum(to_mixed * current + both_stay, 0))
            tl.store(to_weights + 1, tl.sum(to_mixed * moved + both_stay, 0))
            tl.store(to_weights + 2, tl.sum(to_mixed + to_held * current + to_saved * saved, 0))
            tl.store(to_weights + 3, tl.sum(to_mixed * either + to_saved * saved, 0))
            tl.store(to_weights + 4, tl.sum(to_mixed * saved + both_stay, 0))
            tl.store(to_weights + 5, tl.sum(to_mixed + to_saved * current, 0))
            tl.store(to_weights + 6, tl.sum(to_mixed + to_saved * current * held, 0))
            tl.store(to_weights + 7, tl.sum(to_mixed + to_saved * either, 0))

            scale = 1 / (tl.sum(current, 0) + LEAST_MASS)
            shares = scale * current
            arriving = move * to_mixed
            to_shares = tl.zeros([NODES], tl.float32)
            for r in range(R):
                returning = tl.zeros([NODES], tl.float32)
                for first in range(0, N, ROWS):
                    i = span(first, ROWS)
                    allowed = kept(mask, b, i, N)[:, None] & real
                    tile = read(edges + ((b * N + i)[:, None] * N + j) * R + r, allowed)
                    by_row = tl.sum(tile * arriving[None, :], 1)
                    returning += tl.sum(tl.where(i[:, None] == j, by_row[:, None], 0.0), 0)
                tl.store(grad_relations + step * R + r, tl.sum(returning * shares, 0))
                to_shares += tl.load(relations + step * R + r).to(tl.float32) * returning

            to_either = merge * to_mixed + keep_either * to_saved
            to_both = keep_both * to_saved
            to_current = skip * to_mixed + hold * to_held + keep * to_saved + to_both * held
            to_current += to_either * (1 - held) + scale * (to_shares - tl.sum(to_shares * shares, 0))
            to_held = held_stays * to_held + to_both * current + to_either * (1 - current)
            to_saved = (held_stays + hold + merge) * to_saved + recall * to_mixed
        else:
            tl.store(to_weights + tl.arange(0, WEIGHTS), 0.0)
            for first_kind in range(0, R, NODES):
                tl.store(grad_relations + step * R + first_kind + j, 0.0, first_kind + j < R)
        tl.store(grad_filters + step * N + j, to_filter, inside)
        if move_ends is not None:
            tl.store(move_ends + step * 2 * N + j, shares, inside)
            tl.store(move_ends + step * 2 * N + N + j, arriving, inside)


def _sizes(a: Inputs) -> dict[str, int]:
    _, S, N = a.filters.shape
    return {"S": S, "N": N, "R": a.relations.shape[2], "NODES": max(_LEAST_NODES, 1 << (N - 1).bit_length())}


def _variant(a: Inputs) -> str:
    """A small graph fits one warp, whose sums need no barrier."""
    return "32" if a.filters.shape[2] <= 32 else ""


def forward(a: Inputs, out: Tensor, trail: Tensor) -> None:
    launch = word_walk_forward.on(a.filters, _variant(a))
    launch(len(a.filters), **a._asdict(), out=out, trail=trail, **_sizes(a))


def _edge_gradient(a: Inputs, move_ends: Tensor) -> Tensor:
    """The sum over steps of `shares[i] arriving[j] relations[r]`, as one batched product."""
    shares, arriving = move_ends.unbind(2)
    by_kind = arriving[..., None] * keep_rows(a.relations, a.step_mask)[:, :, None]
    return (shares.mT @ by_kind.flatten(2)).view(a.edges.shape)


def backward(a: Inputs, saved: list[Tensor], grads: list[Tensor], needed: Container[str]) -> Gradients:
    B, S, N = a.filters.shape
    found = allocate_gradients(a, ())
    move_ends = a.filters.new_empty(B, S, 2, N, dtype=torch.float32) if "edges" in needed else None
    word_walk_backward.on(a.filters, _variant(a))(
        B, **a._asdict(), trail=saved[0], grad_out=grads[0], grad_operations=found["operations"],
        grad_relations=found["relations"], grad_filters=found["filters"], move_ends=move_ends, **_sizes(a),
    )  # fmt: skip
    return found | {"edges": None if move_ends is None else _edge_gradient(a, move_ends)}
