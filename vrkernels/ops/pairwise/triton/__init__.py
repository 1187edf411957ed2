"""Pairwise scores `w · act(a + b + edge_weight edges)`, without the `[B, N, S, h]` tensor.

A *step* is one (sample, t), where t is a path's step or an attention head. `i` numbers the sources `a`,
and `j` the targets `b`. Forward gives a masked pair the score -inf, and backward is given a zero gradient
for it.
"""

from typing import Any

import torch
from torch import Tensor

from ...registry import Gradients
from .. import Pairs
from .backward import pair_edges_backward, pair_scores_backward
from .forward import pair_scores
from .totals import pair_totals

_LEAST_FEATURES = 16  # the shortest side of a product
_MOST_FEATURES = 64  # of the edges, in one program
_MOST_GROUPS = 8
_ENOUGH_PROGRAMS = 1280  # of one warp: two or three for each warp scheduler of a large GPU


def _activation(pairs: Pairs) -> str:
    if pairs.negative_slope:
        return "leaky_relu"
    return "relu" if pairs.relu else "tanh"


def _shared(pairs: Pairs) -> dict[str, Any]:
    """The arguments of every scoring kernel. A single step may come without its axis."""
    shape = pairs.source.shape
    E = 0 if pairs.edges is None else pairs.edges.shape[3]
    return {
        "source": pairs.source,
        "target": pairs.target,
        "weight": pairs.weight,
        "edges": pairs.edges,
        "edge_weight": pairs.edge_weight,
        "T": shape[1] if len(shape) == 4 else 1,
        "N": shape[-2],
        "S": pairs.target.shape[-2],
        "h": shape[-1],
        "E": E,
        "FEATURES": min(max(1 << (E - 1).bit_length(), _LEAST_FEATURES), _MOST_FEATURES),
        "slope": pairs.negative_slope,
        "ACTIVATION": _activation(pairs),
        "APPROXIMATE": pairs.source.dtype != torch.float32,
    }


def _may_factor(pairs: Pairs) -> bool:
    """See `units`. Under a mask of pairs any source may be padding, whose values must decide nothing."""
    is_exact_tanh = not pairs.relu and pairs.source.dtype == torch.float32
    return is_exact_tanh and pairs.edges is None and pairs.edge_mask is None


def _shares(programs: int, most: int) -> int:
    """Into how many shares to cut the work of each of so many programs, so that they fill the GPU."""
    return min(most, -(-_ENOUGH_PROGRAMS // max(1, programs)))


def _variant(pairs: Pairs) -> str:
    return "" if pairs.edges is None else "edges"


def count_planes(pairs: Pairs) -> int:
    """Programs share out the hidden units, and each share gives its own plane of scores."""
    return max(1, pair_scores.on(pairs.source, _variant(pairs)).blocks(pairs.source.shape[-1], "COLUMNS"))


def score(pairs: Pairs, planes: Tensor, plane_count: int) -> None:
    """Fills `planes [plane_count, B, T, N, S]`, whose sum is the scores."""
    shared = _shared(pairs)
    B = pairs.source.shape[0]
    run = pair_scores.on(pairs.source, _variant(pairs))
    programs_per_chunk = B * shared["T"] * run.blocks(shared["N"], "ROWS") * plane_count
    chunks = _shares(programs_per_chunk, run.blocks(shared["S"], "KEYS"))
    run(
        chunks * programs_per_chunk, **shared, planes=planes,
        source_mask=pairs.source_mask, target_mask=pairs.target_mask, edge_mask=pairs.edge_mask,
        B=B, chunks=chunks, MAY_FACTOR=_may_factor(pairs), PLANES=plane_count,
    )  # fmt: skip


def score_backward(
    pairs: Pairs,
    grad_scores: Tensor,
    other_parts: Tensor | None,
    other: Tensor | None,
    with_edges: bool = False,
) -> Gradients:
    """The gradients of the scores' inputs.

    To save the caller a launch, it also sums the rows of `other_parts`: the partial gradients of the
    caller's own tensor `other`, a gate or a bias. That gradient comes back under "other".
    """
    shared = _shared(pairs)
    B = pairs.source.shape[0]
    T = shared["T"]
    N = shared["N"]
    S = shared["S"]
    h = shared["h"]
    E = shared["E"]
    run = pair_scores_backward.on(pairs.source, _variant(pairs))
    feature_blocks = -(-E // shared["FEATURES"])
    programs_per_group = B * T * max(1, feature_blocks) * run.blocks(h, "COLUMNS")
    row_blocks = run.blocks(N, "ROWS")
    groups = _shares(programs_per_group, min(row_blocks, _MOST_GROUPS))
    summed_targets = 0 if row_blocks == 1 else B * T * S

    like = {
        "source": pairs.source,
        "target": pairs.target,
        "weight": pairs.weight,
        "edge_weight": pairs.edge_weight,
        "other": other,
    }
    found: Gradients = {
        name: None if value is None else torch.empty_like(value) for name, value in like.items()
    }
    new = grad_scores.new_empty
    parts = {
        "target_parts": new(groups, summed_targets * h),
        "weight_parts": new(groups * B, T * h),
        "edge_weight_parts": None if pairs.edges is None else new(groups * B, T * h * E),
    }
    run(
        groups * programs_per_group, **shared, **parts,
        source_mask=pairs.source_mask, target_mask=pairs.target_mask,
        grad_scores=grad_scores, grad_source=found["source"], grad_target=found["target"],
        B=B, groups=groups, MAY_FACTOR=_may_factor(pairs), FEATURE_BLOCKS=max(1, feature_blocks),
        MASKS_PAIRS=pairs.edge_mask is not None,
    )  # fmt: skip

    run = pair_totals.on(pairs.source)
    other_count, other_width = (0, 0) if other_parts is None else other_parts.shape
    narrow = sum(run.blocks(width, "COLUMNS") for width in (T * h, T * h * E, other_width))
    run(
        narrow + run.blocks(summed_targets * h, "WIDE"), **parts, other_parts=other_parts,
        grad_target=found["target"], grad_weight=found["weight"], grad_edge_weight=found["edge_weight"],
        grad_other=found["other"], groups=groups, B=B, T=T, other_count=other_count,
        targets=summed_targets, other_width=other_width, h=h, E=E,
    )  # fmt: skip

    if with_edges and pairs.edges is not None:
        found["edges"] = torch.empty_like(pairs.edges)
        run = pair_edges_backward.on(pairs.source)
        tiles = run.blocks(N, "ROWS") * run.blocks(S, "KEYS")
        run(B * tiles * feature_blocks, **shared, grad_scores=grad_scores, grad_edges=found["edges"])
    return found
