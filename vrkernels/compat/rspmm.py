"""The relational sparse product of ULTRA and NBFNet-PyG, over `propagate_relations`."""

import torch
from torch import Tensor

from ..ops.arguments import Arguments, check_choice
from ..ops.propagate_relations import propagate
from .recent_graphs import reversed_graph

_REDUCTIONS = {"add": "sum", "min": "min", "max": "max"}
_MESSAGES = {"mul": "multiply", "add": "add"}


def generalized_rspmm(
    edge_index: Tensor,
    edge_type: Tensor,
    edge_weight: Tensor,
    relation: Tensor,
    input: Tensor,
    sum: str = "add",
    mul: str = "mul",
) -> Tensor:
    """The function of that name in ULTRA and NBFNet-PyG. It keeps the last few graphs that it prepared.

    Args:
        edge_index: `[2, E]`, in any order. `input` is read at `edge_index[1]`, and the result's row
            is `edge_index[0]`.
        edge_type, edge_weight: `[E]`.
        relation: `[R, F]`, where `F` is the batch times the width.
        input: `[N, F]`.
        sum: `add`, `min` or `max`. Under the last two, every tied edge gets the whole gradient.
        mul: `mul` or `add`.

    Returns:
        `[N, F]`. An empty row holds zeros under `add`, the dtype's lowest finite value under `max`,
        and its largest under `min`.
    """
    check_choice("sum", sum, _REDUCTIONS)
    check_choice("mul", mul, _MESSAGES)
    check = Arguments("input", input)
    input = check.floats("input", input, "N", "F")
    relation = check.floats("relation", relation, "R", "F")
    check.integers("edge_index", edge_index, 2, "E")
    check.integers("edge_type", edge_type, "E")
    edge_weight = check.floats("edge_weight", edge_weight, "E")

    graph = reversed_graph(edge_index, edge_type, input.shape[0], relation.shape[0])
    options = _MESSAGES[mul], _REDUCTIONS[sum]
    # Unlike indexing, `squeeze` copies no gradient.
    out = propagate(input[None], relation[None], graph, edge_weight, *options, ties_share=False).squeeze(0)
    if sum == "add":
        return out
    limits = torch.finfo(out.dtype)
    return torch.where(graph.in_degree[:, None] > 0, out, limits.min if sum == "max" else limits.max)
