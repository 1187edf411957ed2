"""Graph attention as launches over edges (`by_edge`) and sums over an ordering's rows (`by_row`).

Numbers of `[edges, heads]` lie in the order by target. With `p` an edge's share, `c` that after dropout,
and `g` the gradient of its target:

    forward     score                                       by edge
                top = max score, total = Σ exp(score - top)     by target
                p = exp(score - top) / total, and c             by edge
                out = bias + Σ c source                         by target
    backward    term = c (g · source + d weights)               by edge
                total = Σ term, so d score = term - p total     by target
                d target = Σ d hidden                           by target
                d source = Σ d hidden + c g                     by source
                d weight, d edge_weight, d edges                by edge

Each launch that needs the hidden units computes them again.
"""

from collections.abc import Container
from typing import Any

import torch
from torch import Tensor

from ...graphs.chunks import NODE_CHUNK
from ...graphs.ordering import Ordering
from ...registry import Gradients
from .. import Inputs
from ..grouping import group_by_source, group_by_target
from .by_edge import graph_edges_backward, graph_parameters_backward, graph_scores, graph_shares
from .by_row import graph_rows

_MOST_GROUPS = 512  # of edges, each with its own partial gradient of the parameters
_OF_HEADS = ("top", "powers", "terms")

allocate = Inputs.empty_results


def _shared(inputs: Inputs, shares: Tensor, carried: Tensor, by_target: Tensor) -> dict[str, Any]:
    """What the kernels choose their arguments from."""
    N, H, C = inputs.target.shape
    F = 0 if inputs.edges is None else inputs.edges.shape[1]
    unset = dict.fromkeys(("grad", "grad_weights", "terms", "top", "total", "bias"))
    return inputs._asdict() | unset | {
        "shares": shares, "carried": shares if inputs.seed is None else carried, "by_target": by_target,
        "N": N, "E": by_target.shape[1], "H": H, "C": C, "F": F, "slope": inputs.negative_slope,
    }  # fmt: skip


def _launch(run: Any, programs: int, arguments: dict[str, Any]) -> None:
    run(programs, **{name: arguments[name] for name in run.kernel.kinds if name in arguments})


def _sum_rows(shared: dict[str, Any], ordering: Ordering, term: str, out: Tensor | None = None) -> Tensor:
    """Without `out`, the result is float32 `[rows, H]`."""
    rows = len(ordering.offsets) - 2
    is_of_heads = term in _OF_HEADS
    width = shared["H"] * (1 if is_of_heads else shared["C"])
    new = shared["shares"].new_empty
    out = new(rows, width) if out is None else out
    chunks = new(-(-shared["E"] // NODE_CHUNK), width)
    arguments = shared | {"offsets": ordering.offsets, "ordered": ordering.edges, "chunks": chunks}
    arguments |= {"rows": rows, "TERM": term, "CHUNK": NODE_CHUNK, "WIDTH": width}
    if is_of_heads:  # so that layers of any width and dtype share these compiled kernels
        arguments |= dict.fromkeys(("source", "target", "weight", "edges", "edge_weight", "grad", "C", "F"))
    for variant, count, result in (("chunks", len(chunks), None), ("nodes", rows, out)):
        run = graph_rows.on(shared["source"], "heads" if is_of_heads else variant)
        _launch(run, run.blocks(width, "COLUMNS") * run.blocks(count, "ROWS"), arguments | {"out": result})
    return out


def _score(shared: dict[str, Any], out: Tensor) -> None:
    run = graph_scores.on(shared["source"])
    columns = min(1 << max(shared["C"] - 1, 0).bit_length(), run.settings["MOST_COLUMNS"])
    _launch(run, run.blocks(shared["E"], "EDGES") * shared["H"], shared | {"out": out, "COLUMNS": columns})


def forward(inputs: Inputs, out: Tensor, weights: Tensor, *saved: Tensor) -> None:
    shares, carried, offsets, by_target = saved
    ordering = group_by_target(inputs.edge_index, len(inputs.target), inputs.loops)
    offsets.copy_(ordering.offsets)
    by_target.copy_(ordering.edges)
    shared = _shared(inputs, shares, carried, by_target)
    shared["terms"] = torch.empty_like(shares)
    _score(shared, shared["terms"])
    shared["top"] = _sum_rows(shared, ordering, "top")
    shared["total"] = _sum_rows(shared, ordering, "powers")
    run = graph_shares.on(out)
    programs = run.blocks(shared["E"], "EDGES") * -(-shared["H"] // 8)
    _launch(run, programs, shared | {"weights": weights if inputs.return_weights else None})
    _sum_rows(shared | {"bias": inputs.bias}, ordering, "messages", out)


def _parameter_gradients(shared: dict[str, Any]) -> Gradients:
    H, C, F = shared["H"], shared["C"], shared["F"]
    run = graph_parameters_backward.on(shared["source"])
    groups = min(run.blocks(shared["E"], "EDGES"), _MOST_GROUPS)
    parts = shared["shares"].new_empty(groups, 1 + F, H, C)
    programs = groups * max(1, run.blocks(F, "FEATURES")) * run.blocks(H * C, "COLUMNS")
    _launch(run, programs, shared | {"parts": parts, "groups": groups})
    edge_weight = None if shared["edges"] is None else parts[:, 1:].sum(0).permute(1, 2, 0)
    return {"weight": parts[:, 0].sum(0), "edge_weight": edge_weight}


def backward(
    inputs: Inputs, saved: list[Tensor], grads: list[Tensor | None], needed: Container[str]
) -> Gradients:
    shares, carried, offsets, by_target = saved
    grad_out, grad_weights = grads
    if grad_out is None:
        grad_out = torch.zeros_like(inputs.target)
    ordering = Ordering(offsets, by_target)
    shared = _shared(inputs, shares, carried, by_target)
    shared |= {"grad": grad_out, "grad_weights": grad_weights if inputs.return_weights else None}
    shared["terms"] = torch.empty_like(shares)
    _score(shared, shared["terms"])
    shared["total"] = _sum_rows(shared, ordering, "terms")

    found: Gradients = {}
    if "target" in needed:
        found["target"] = _sum_rows(shared, ordering, "to_target", torch.empty_like(inputs.target))
    if "source" in needed:
        by_source = group_by_source(by_target, len(inputs.source), len(inputs.target))
        found["source"] = _sum_rows(shared, by_source, "to_source", torch.empty_like(inputs.source))
    if "weight" in needed or "edge_weight" in needed:
        found |= _parameter_gradients(shared)
    if inputs.edges is not None and "edges" in needed:
        found["edges"] = torch.empty_like(inputs.edges)
        run = graph_edges_backward.on(inputs.source)
        programs = run.blocks(shared["E"], "EDGES") * run.blocks(shared["F"], "FEATURES")
        _launch(run, programs, shared | {"grad_edges": found["edges"]})
    if "bias" in needed:
        found["bias"] = grad_out.sum(0)
    return found
