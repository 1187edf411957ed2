"""The kernel that scores pairs."""

import triton.language as tl

from ...gpu.functions import INFINITY, grid, kept, only_if, read, span
from ...gpu.launch import Kernel, Length, Pointer, constexpr
from .units import activate, add_edges, factored_tanh, hold, read_features


@Kernel
def pair_scores(
    source: Pointer, target: Pointer, weight: Pointer, edges: Pointer, edge_weight: Pointer,
    source_mask: Pointer, target_mask: Pointer, edge_mask: Pointer, planes: Pointer,
    B: Length, T: Length, N: Length, S: Length, chunks: Length, slope: tl.float32,
    h: constexpr, E: constexpr, FEATURES: constexpr, ACTIVATION: constexpr, APPROXIMATE: constexpr,
    MAY_FACTOR: constexpr, PLANES: constexpr,
    ROWS: constexpr, KEYS: constexpr, COLUMNS: constexpr, PRECISION: constexpr,
) -> None:  # fmt: skip
    """A program holds some columns of a few sources in registers, while a chunk of the targets goes by.

    It collects the scores of KEYS targets for one store. A chunk is every `chunks`-th such run of targets.
    Each block of columns has its own plane of scores, and the planes add up to the result.

    Grid: (B T, N / ROWS, chunks PLANES), where PLANES is h / COLUMNS.
    source: [B, T, N, h]. target: [B, T, S, h]. weight: [T, h]. edges: [B, N, S, E]. edge_weight: [T, h, E].
    source_mask: [B, N]. target_mask: [B, S]. edge_mask: [B, N, S]. planes: [PLANES, B, T, N, S].
    """
    step, row_block, job = grid(tl.cdiv(N, ROWS), chunks * PLANES)
    sample = step.to(tl.int32) // T  # dividing is several times slower in 64 bits
    t = step - sample * T
    sample = sample.to(tl.int64)
    plane = job % PLANES
    i = span(row_block * ROWS, ROWS)
    column = span(plane * COLUMNS, COLUMNS)
    is_unit = column < h
    real = kept(source_mask, sample, i, N)
    unit_weight = read(weight + t * h + column, is_unit)[:, None]
    held, factored = hold(source + (step * N + i) * h + column[:, None], is_unit[:, None] & real, MAY_FACTOR)
    first_pair = (sample * N + i) * S
    if edges is not None:
        units = edge_weight + (t * h + column) * E
        projection = read_features(units, is_unit, 0, E, FEATURES)

    for first in range((job // PLANES * KEYS).to(tl.int32), S, chunks * KEYS):
        # Each target is read one turn ahead, which hides the wait for it.
        passing = target + (step * S + first) * h + column
        upcoming = tl.load(passing, is_unit, other=0.0)
        if edges is not None:
            pairs = edges + (first_pair + first) * E
            upcoming_features = read_features(pairs, real, 0, E, FEATURES)
        place = tl.arange(0, KEYS)
        j = span(first, KEYS)
        allowed = real[:, None] & kept(target_mask, sample, j, S)
        if edge_mask is not None:
            allowed = allowed & (tl.load(edge_mask + first_pair[:, None] + j, allowed, other=0) != 0)
        count = tl.minimum(S - first, KEYS)
        if target_mask is not None or edge_mask is not None:
            count = tl.max(tl.where(allowed, place + 1, 0))
        scores = tl.zeros([ROWS, KEYS], tl.float32)
        for turn in range(count):
            own = upcoming.to(tl.float32)
            passing += h
            upcoming = tl.load(passing, only_if(is_unit, turn + 1 < count), other=0.0)
            if factored:
                score = tl.sum(factored_tanh(held, own) * unit_weight, 0)
            else:
                hidden = held + own[:, None]
                if edges is not None:
                    features = upcoming_features
                    upcoming_features = read_features(
                        pairs + E, only_if(real, turn + 1 < count), 0, E, FEATURES
                    )
                    hidden = add_edges(
                        hidden, projection, features, 0, units, is_unit, pairs, real, E, FEATURES, PRECISION
                    )
                    pairs += E
                    if h % COLUMNS:  # an infinite feature times the overhang's zero is NaN
                        hidden = tl.where(is_unit[:, None], hidden, 0.0)
                activated, _ = activate(hidden, slope, ACTIVATION, APPROXIMATE)
                score = tl.sum(activated * unit_weight, 0)
            scores = tl.where(place == turn, score[:, None], scores)
        row = (plane * B * T + step) * N + i
        inside = (i < N)[:, None] & (j < S)
        tl.store(planes + row[:, None] * S + j, tl.where(allowed, scores, -INFINITY), inside)
