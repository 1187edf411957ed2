"""The kernels that take the scores' gradient back to their inputs.

With `g` a score's gradient, and `z = a + b + edge_weight edges` recomputed:

    d a[i] = w Σ_j g act'(z)        d w           = Σ g act(z)
    d b[j] = w Σ_i g act'(z)        d edge_weight = w Σ g act'(z) edges
"""

import triton.language as tl

from ...gpu.functions import dot, grid, kept, multiply, only_if, read, span
from ...gpu.launch import Block, Kernel, Length, Pointer, constexpr
from .units import activate, add_edges, factored_tanh, hold, read_features


@Kernel
def pair_scores_backward(
    source: Pointer, target: Pointer, weight: Pointer, edges: Pointer, edge_weight: Pointer,
    source_mask: Pointer, target_mask: Pointer, grad_scores: Pointer, grad_source: Pointer,
    grad_target: Pointer, target_parts: Pointer, weight_parts: Pointer, edge_weight_parts: Pointer,
    B: Length, T: Length, N: Length, S: Length, groups: Length, slope: tl.float32,
    h: constexpr, E: constexpr, FEATURES: constexpr, ACTIVATION: constexpr, APPROXIMATE: constexpr,
    MAY_FACTOR: constexpr, FEATURE_BLOCKS: constexpr, MASKS_PAIRS: constexpr,
    ROWS: constexpr, KEYS: constexpr, COLUMNS: constexpr, PRECISION: constexpr,
) -> None:  # fmt: skip
    """A program holds some columns of a few sources in registers while all targets go by.

    Each activation is computed once and serves both sides. A group of programs takes every
    `groups`-th tile of sources, and keeps its own sums for the targets, so there are no atomics.
    Where one tile covers all sources, those sums are final and go straight to `grad_target`.

    Grid: (B T, groups, FEATURE_BLOCKS h / COLUMNS). Later blocks of edge features add only `edge_weight`'s.
    The first seven pointers are `pair_scores`'s. grad_scores: [B, T, N, S], zero at masked pairs.
    grad_source: [B, T, N, h]. grad_target: [B, T, S, h]. target_parts: [groups, B, T, S, h].
    weight_parts: [groups, B, T, h]. edge_weight_parts: [groups, B, T, E, h].
    """
    step, group, block = grid(groups, FEATURE_BLOCKS * tl.cdiv(h, COLUMNS))
    sample = step.to(tl.int32) // T
    t = step - sample * T
    sample = sample.to(tl.int64)
    part = group * B * T + step
    # Offsets within a tile have 32 bits, which takes far fewer registers. Those of tiles have 64.
    column = (block // FEATURE_BLOCKS * COLUMNS).to(tl.int32) + tl.arange(0, COLUMNS)
    is_unit = column < h
    feature_block = (block % FEATURE_BLOCKS).to(tl.int32)
    writes = is_unit if FEATURE_BLOCKS == 1 else only_if(is_unit, feature_block == 0)
    unit_weight = read(weight + t * h + column, is_unit)
    to_weight = tl.zeros([COLUMNS], tl.float32)
    if edges is not None:
        units = edge_weight + t * h * E + column * E
        projection = read_features(units, is_unit, feature_block, E, FEATURES)
        to_edge_weight = tl.zeros([COLUMNS, FEATURES], tl.float32)

    for first in range((group * ROWS).to(tl.int32), N, groups * ROWS):
        i = first + tl.arange(0, ROWS)
        exists = i < N
        real = kept(source_mask, sample, i, N)
        first_unit = (step * N + first) * h
        offset = tl.arange(0, ROWS) * h + column[:, None]
        if edges is None:
            # With at most four columns a thread, a warp lies along them, and sums rows with few shuffles.
            offset = tl.max_contiguous(offset, [4, 1])
        held, factored = hold(source + first_unit + offset, is_unit[:, None] & real, MAY_FACTOR)
        to_source = tl.zeros([COLUMNS, ROWS], tl.float32)
        own_grads = grad_scores + (step * N + i) * S
        own_target = step * S * h
        running = target_parts + part * S * h
        if edges is not None:
            pairs = edges + (sample * N + i) * S * E
        for first_key in range(0, S, KEYS):
            # A run of targets is read at once, so that the waits for them overlap.
            run: Block = ()
            sums: Block = ()
            live = tl.zeros([ROWS if MASKS_PAIRS else 1], tl.int32)
            for turn in tl.static_range(KEYS):
                is_key = first_key + turn < S
                is_real = kept(target_mask, sample, first_key + turn, S)
                grad = read(own_grads + turn, only_if(exists, is_key))
                passing = tl.load(
                    target + own_target + turn * h + column, only_if(is_unit, is_real), other=0.0
                )
                features = grad  # without edges, this only fills the tuple's place
                if edges is not None:
                    listed = grad != 0 if MASKS_PAIRS else only_if(real, is_real)
                    features = read_features(pairs + turn * E, listed, feature_block, E, FEATURES)
                run += ((grad, passing, features, is_real),)
                sums += (read(running + turn * h + column, only_if(writes, is_key & (first > group * ROWS))),)
                live |= (grad != 0 if MASKS_PAIRS else is_real).to(tl.int32)

            if tl.max(live, 0) > 0 if MASKS_PAIRS or target_mask is not None else True:
                earlier = sums
                sums = ()
                for turn in tl.static_range(KEYS):
                    grad, passing, features, is_real = run[turn]
                    if factored:
                        activated = factored_tanh(held, passing.to(tl.float32))
                        derivative = 1 - activated * activated
                    else:
                        hidden = held + passing.to(tl.float32)[:, None]
                        if edges is not None:
                            hidden = add_edges(
                                hidden, projection, features, feature_block,
                                units, is_unit, pairs + turn * E, grad != 0, E, FEATURES, PRECISION,
                            )  # fmt: skip
                        if MASKS_PAIRS:  # any source or target may then be padding, and hold NaN
                            hidden = tl.where(grad != 0, hidden, 0.0)
                        activated, derivative = activate(hidden, slope, ACTIVATION, APPROXIMATE)
                    sloped = grad * derivative
                    to_source += sloped
                    to_weight += tl.sum(grad * activated, 1)
                    sums += (tl.where(is_real, earlier[turn] + tl.sum(sloped, 1) * unit_weight, 0.0),)
                    if edges is not None:
                        to_edge_weight = dot(sloped.to(features.dtype), features, to_edge_weight, PRECISION)

            tl.debug_barrier()  # threads may hold copies of one running sum
            for turn in tl.static_range(KEYS):
                stored = only_if(writes, first_key + turn < S)
                tl.store(running + turn * h + column, sums[turn], only_if(stored, N > ROWS))
                tl.store(grad_target + own_target + turn * h + column, sums[turn], only_if(stored, N <= ROWS))
            own_grads += KEYS
            own_target += KEYS * h
            running += KEYS * h
            if edges is not None:
                pairs += KEYS * E
        to_source = tl.where(real, to_source * unit_weight[:, None], 0.0)
        tl.store(grad_source + first_unit + offset, to_source, writes[:, None] & exists)
        tl.debug_barrier()  # the next tile reads the targets' running sums
    tl.store(weight_parts + part * h + column, to_weight, writes)
    if edges is not None:
        feature = feature_block * FEATURES + tl.arange(0, FEATURES)
        own_part = edge_weight_parts + part * E * h + (feature * h + column[:, None])
        tl.store(own_part, to_edge_weight * unit_weight[:, None], is_unit[:, None] & (feature < E))


@Kernel
def pair_edges_backward(
    source: Pointer, target: Pointer, weight: Pointer, edges: Pointer, edge_weight: Pointer,
    grad_scores: Pointer, grad_edges: Pointer, T: Length, N: Length, S: Length, slope: tl.float32,
    h: constexpr, E: constexpr, FEATURES: constexpr, ACTIVATION: constexpr, APPROXIMATE: constexpr,
    ROWS: constexpr, KEYS: constexpr, COLUMNS: constexpr, PRECISION: constexpr,
) -> None:  # fmt: skip
    """A program sums the gradient of one tile of pairs' features over all steps and columns.

    Grid: (B, N / ROWS, S / KEYS times E / FEATURES).
    The inputs and `grad_scores` are as in `pair_scores_backward`. grad_edges: [B, N, S, E].
    """
    # From 64 pairs on, Hopper feeds a warp-group product from registers, which Triton has miscompiled.
    tl.static_assert(ROWS * KEYS <= 32)
    feature_blocks = tl.cdiv(E, FEATURES)
    sample, row_block, block = grid(tl.cdiv(N, ROWS), tl.cdiv(S, KEYS) * feature_blocks)
    place = tl.arange(0, ROWS * KEYS)
    i = row_block * ROWS + place // KEYS
    j = block // feature_blocks * KEYS + place % KEYS
    feature_block = block % feature_blocks
    first_feature = ((sample * N + i) * S + j) * E
    exists = (i < N) & (j < S)
    total = tl.zeros([ROWS * KEYS, FEATURES], tl.float32)
    for t in range(T):
        step = sample * T + t
        grad = read(grad_scores + (step * N + i) * S + j, exists)
        live = grad != 0
        for first in range(0, h, COLUMNS):
            column = span(first, COLUMNS)
            is_unit = column < h
            hidden = read(source + (step * N + i)[:, None] * h + column, live[:, None] & is_unit)
            hidden += read(target + (step * S + j)[:, None] * h + column, live[:, None] & is_unit)
            units = edge_weight + (t * h + column) * E
            hidden = multiply(hidden, edges + first_feature, live, units, is_unit, E, FEATURES, PRECISION)
            hidden = tl.where(is_unit, hidden, 0.0)  # an infinite feature times the overhang's zero is NaN
            _, derivative = activate(hidden, slope, ACTIVATION, APPROXIMATE)
            sloped = grad[:, None] * derivative * read(weight + t * h + column, is_unit)
            projection = read_features(units, is_unit, feature_block, E, FEATURES)
            total = dot(sloped.to(projection.dtype), projection, total, PRECISION)
    feature = span(feature_block * FEATURES, FEATURES)
    tl.store(grad_edges + first_feature[:, None] + feature, total, exists[:, None] & (feature < E))
