"""The kernels in which a program takes a run of the edges, in the order by target.

source: [S, H, C]. target, grad: [N, H, C]. weight: [H, C]. edges: [E, F]. edge_weight: [H, C, F].
by_target: [3, E]. terms, shares, carried: [E, H]. top, total: [N, H]. E counts the added self-loops.
"""

import triton.language as tl

from ...gpu.functions import dot, dropout_factors, grid, read, softmax_scale, span
from ...gpu.launch import Kernel, Length, Pointer, constexpr
from .hidden import activated_units, listed_edges, score_gradients


@Kernel
def graph_scores(
    source: Pointer, target: Pointer, weight: Pointer, edges: Pointer, edge_weight: Pointer,
    by_target: Pointer, grad: Pointer, grad_weights: Pointer, carried: Pointer, out: Pointer,
    N: Length, E: Length, slope: tl.float32, H: constexpr, C: constexpr, F: constexpr, COLUMNS: constexpr,
    EDGES: constexpr, MOST_COLUMNS: constexpr,
) -> None:  # fmt: skip
    """One head's scores or, given `grad`, backward's terms. Grid: (E / EDGES, H). out: [E, H]."""
    block, _, head = grid(1, H)
    place = span(block * EDGES, EDGES)
    sender, receiver, number, real = listed_edges(by_target, place, E, N)
    products = tl.zeros([EDGES, COLUMNS], tl.float32)
    for first in range(0, C, COLUMNS):
        channel = first + tl.arange(0, COLUMNS)[None, :]
        column = head * C + channel
        if grad is None:
            activated, _derivative = activated_units(
                source, target, edges, edge_weight, sender[:, None], receiver[:, None], number[:, None],
                real[:, None], column, channel < C, slope, H * C, F,
            )  # fmt: skip
            products += activated * read(weight + column, channel < C)
        else:
            live = real[:, None] & (channel < C)
            sent = read(source + sender[:, None] * (H * C) + column, live)
            products += sent * read(grad + receiver[:, None] * (H * C) + column, live)
    result = tl.sum(products, 1)
    if grad_weights is not None:
        result += read(grad_weights + number * H + head, real)
    if grad is not None:
        result *= read(carried + place * H + head, real)
    tl.store(out + place * H + head, result, place < E)


@Kernel
def graph_shares(
    terms: Pointer, top: Pointer, total: Pointer, by_target: Pointer, seed: Pointer,
    shares: Pointer, carried: Pointer, weights: Pointer,
    N: Length, E: Length, dropout_threshold: Length, dropout_scale: tl.float32, H: constexpr,
    EDGES: constexpr,
) -> None:  # fmt: skip
    """From the scores in `terms`, for the eight heads that one draw of dropout serves.

    Grid: (E / EDGES, H / 8). weights: [E, H], by the edges' numbers.
    """
    block, _, head_block = grid(1, (H + 7) // 8)
    place = span(block * EDGES, EDGES)
    head = span(head_block * 8, 8)
    _sender, receiver, number, real = listed_edges(by_target, place, E, N)
    live = real[:, None] & (head < H)
    inside = (place < E)[:, None] & (head < H)
    own = place[:, None] * H + head
    of_target = receiver[:, None] * H + head
    share = tl.exp(read(terms + own, live) - read(top + of_target, live))
    share *= softmax_scale(read(total + of_target, live))
    tl.store(shares + own, share, inside)
    if seed is not None:
        share *= dropout_factors(seed, 0, number, head_block * 8, dropout_threshold, dropout_scale, 8)
        tl.store(carried + own, share, inside)
    if weights is not None:
        tl.store(weights + number[:, None] * H + head, share, inside)


@Kernel
def graph_parameters_backward(
    source: Pointer, target: Pointer, weight: Pointer, edges: Pointer, edge_weight: Pointer,
    by_target: Pointer, terms: Pointer, shares: Pointer, total: Pointer, parts: Pointer,
    N: Length, E: Length, groups: Length, slope: tl.float32, H: constexpr, C: constexpr, F: constexpr,
    EDGES: constexpr, FEATURES: constexpr, COLUMNS: constexpr, PRECISION: constexpr,
) -> None:  # fmt: skip
    """A program sums some columns over every `groups`-th run of edges.

    Grid: (groups, F / FEATURES, H C / COLUMNS). parts: [groups, 1 + F, H C], of weight and edge_weight.
    """
    feature_blocks: constexpr = (F + FEATURES - 1) // FEATURES if F else 1
    group, feature_block, column_block = grid(feature_blocks, (H * C + COLUMNS - 1) // COLUMNS)
    column = column_block.to(tl.int32) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    exists = column < H * C
    feature = span(feature_block * FEATURES, FEATURES)[:, None]
    to_weight = tl.zeros([EDGES, COLUMNS], tl.float32)
    to_edge_weight = tl.zeros([FEATURES, COLUMNS], tl.float32)
    for block in range(group.to(tl.int32), tl.cdiv(E, EDGES), groups):
        place = span(block * EDGES, EDGES)
        sender, receiver, number, real = listed_edges(by_target, place, E, N)
        activated, derivative = activated_units(
            source, target, edges, edge_weight, sender[:, None], receiver[:, None], number[:, None],
            real[:, None], column, exists, slope, H * C, F,
        )  # fmt: skip
        to_score = score_gradients(
            terms, shares, total, place[:, None], receiver[:, None], column // C, real[:, None] & exists, H
        )
        to_weight += to_score * activated
        if edges is not None:
            given = tl.load(edges + number[None, :] * F + feature, real[None, :] & (feature < F), other=0.0)
            to_edge_weight = dot(given, (to_score * derivative).to(given.dtype), to_edge_weight, PRECISION)
    own = parts + group * ((1 + F) * H * C) + column
    if feature_block == 0:
        tl.store(own, tl.sum(to_weight, 0)[None, :], exists)
    if edges is not None:
        to_edge_weight *= read(weight + column, exists)
        tl.store(own + (1 + feature) * (H * C), to_edge_weight, (feature < F) & exists)


@Kernel
def graph_edges_backward(
    source: Pointer, target: Pointer, weight: Pointer, edges: Pointer, edge_weight: Pointer,
    by_target: Pointer, terms: Pointer, shares: Pointer, total: Pointer, grad_edges: Pointer,
    N: Length, E: Length, slope: tl.float32, H: constexpr, C: constexpr, F: constexpr,
    EDGES: constexpr, FEATURES: constexpr, COLUMNS: constexpr, PRECISION: constexpr,
) -> None:  # fmt: skip
    """A program sums over all columns, for some features of a few edges. Grid: (E / EDGES, F / FEATURES)."""
    block, _, feature_block = grid(1, (F + FEATURES - 1) // FEATURES)
    place = span(block * EDGES, EDGES)[:, None]
    feature = span(feature_block * FEATURES, FEATURES)[None, :]
    sender, receiver, number, real = listed_edges(by_target, place, E, N)
    to_edges = tl.zeros([EDGES, FEATURES], tl.float32)
    for first in range(0, H * C, COLUMNS):
        unit = first + tl.arange(0, COLUMNS)
        column = unit[None, :]
        exists = column < H * C
        _activated, derivative = activated_units(
            source,
            target,
            edges,
            edge_weight,
            sender,
            receiver,
            number,
            real,
            column,
            exists,
            slope,
            H * C,
            F,
        )
        to_score = score_gradients(terms, shares, total, place, receiver, column // C, real & exists, H)
        to_hidden = to_score * derivative * read(weight + column, exists)
        inside = (unit < H * C)[:, None] & (feature < F)
        projection = tl.load(edge_weight + unit[:, None] * F + feature, inside, other=0.0)
        to_edges = dot(to_hidden.to(projection.dtype), projection, to_edges, PRECISION)
    tl.store(grad_edges + number * F + feature, tl.where(real, to_edges, 0.0), (place < E) & (feature < F))
