"""An expert's PyTorch for `propagate_relations`: the sum of products, through a sparse matrix."""

import warnings
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..ops.propagate_relations import RelationGraph, reference


class _Runs(NamedTuple):
    """A run is the edges that have one target and one type, and so need one multiplication."""

    sums: Tensor  # sparse [runs, N]
    transposed: Tensor  # sparse [N, runs]
    target: Tensor  # [runs]
    kind: Tensor  # [runs]


def _runs_of(graph: RelationGraph) -> _Runs:
    source, target, kind = graph.edges.long()
    keys, run = (target * graph.num_relations + kind).unique(return_inverse=True)
    ones = torch.ones(graph.num_edges, device=graph.device)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse")  # that the layout is in beta
        sums = torch.sparse_coo_tensor(torch.stack([run, source]), ones, (len(keys), graph.num_nodes))
        matrices = sums.to_sparse_csr(), sums.T.to_sparse_csr()
    return _Runs(*matrices, keys // graph.num_relations, keys % graph.num_relations)


class _SumRuns(torch.autograd.Function):
    """PyTorch's own backward would transpose the matrix in every call."""

    @staticmethod
    def forward(ctx: Any, states: Tensor, runs: _Runs) -> Tensor:
        ctx.runs = runs
        return runs.sums @ states

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return ctx.runs.transposed @ grad.contiguous(), None


class SparseProducts:
    """Prepares a graph on its first call. Other options, and 16-bit dtypes, take the reference."""

    def __init__(self) -> None:
        self.prepared: dict[RelationGraph, _Runs] = {}

    def __call__(
        self,
        x: Tensor,
        relation: Tensor,
        graph: RelationGraph,
        *,
        edge_weight: Tensor | None = None,
        message: str = "multiply",
        reduce: str = "sum",
    ) -> Tensor:
        if edge_weight is not None or (message, reduce, x.dtype) != ("multiply", "sum", torch.float32):
            return reference.propagate_edges(x, relation, graph.edges, edge_weight, message, reduce)
        if graph not in self.prepared:
            self.prepared[graph] = _runs_of(graph)
        runs = self.prepared[graph]
        relation = relation.expand(len(x), *relation.shape[1:])
        states, relations = (each.transpose(0, 1).flatten(1).contiguous() for each in (x, relation))
        sent = _SumRuns.apply(states, runs) * relations.index_select(0, runs.kind)
        out = torch.zeros_like(states).index_add_(0, runs.target, sent)
        return out.view(graph.num_nodes, len(x), *x.shape[2:]).transpose(0, 1)
