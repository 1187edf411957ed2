"""Sparse propagation and subset pooling, beside plain PyTorch and, if installed, torch-scatter."""

import importlib.util
from typing import Any

import torch
from torch import Tensor

import vrkernels
from vrkernels.bench import accuracy, forms, runner
from vrkernels.bench.cases import Case, leaf

from . import Bench, Rows

STEPS = 3
DEGREE = 10


def _propagate_by_scatter(start: Tensor, edge_index: Tensor, logits: Tensor) -> Tensor:
    from torch_scatter import scatter_add, scatter_softmax

    source, target = edge_index
    path = [start]
    for scores in logits:
        weights = scatter_softmax(scores, source, dim=0, dim_size=len(start))
        sent = path[-1].index_select(0, source) * weights
        path.append(scatter_add(sent, target, dim=0, dim_size=len(start)))
    return torch.stack(path)


def _graph(layout: str, edges: int) -> Case:
    """`batched` is many graphs of 100 nodes; `sorted` is one, by source; `shuffled` has no order."""
    nodes = edges // DEGREE
    source, target = torch.randint(nodes, (2, edges))
    source = source if layout == "shuffled" else source.sort().values
    target = source // 100 * 100 + target % 100 if layout == "batched" else target
    edge_index = torch.stack([source, target.clamp(max=nodes - 1)])
    start = torch.rand(nodes).requires_grad_()
    return Case("propagate_sparse", {"start": start, "edge_index": edge_index, "logits": leaf(STEPS, edges)})


def _pool_by_scatter(x: Tensor, subsets: Tensor, reduce: str) -> Tensor:
    from torch_scatter import scatter

    table = subsets[0].flatten(0, 1)
    row, place = torch.nonzero(table >= 0, as_tuple=True)
    pooled = scatter(x.index_select(1, table[row, place]), row, dim=1, dim_size=len(table), reduce=reduce)
    return pooled.unflatten(1, subsets.shape[1:3])


def _compare(bench: Bench, case: Case, peer: forms.Operator) -> dict[str, Any]:
    case = case.to(bench.device, bench.dtype)
    ours = forms.ours(case.operator)
    operators = {"ours": ours, "eager": vrkernels.use_backend("reference")(ours)}
    if importlib.util.find_spec("torch_scatter"):
        operators["torch-scatter"] = peer
    exact = accuracy.results(operators["eager"], case.to(dtype=torch.float64))
    found = {name: accuracy.results(operator, case) for name, operator in operators.items()}
    for name in operators:
        if max(accuracy.error_shares(found[name], found["eager"], exact).values()) > 1:
            raise RuntimeError(f"{name} gives a wrong {case.operator}")
    return bench.time_and_memory(runner.training_steps(operators, case))


def scatter(bench: Bench) -> Rows:
    """Training steps: three moves on a million edges, and pooling 256 clips of 16 frames."""
    for layout in ("batched", "sorted", "shuffled"):
        yield f"propagate_sparse, {layout}", _compare(bench, _graph(layout, 10**6), _propagate_by_scatter)
    pooled = {"x": leaf(256, 16, 512), "subsets": vrkernels.sample_subsets(16, range(2, 16), 2)}
    for reduce in ("mean", "max"):
        case = Case("subset_pool", pooled | {"reduce": reduce})
        yield f"subset_pool, {reduce}", _compare(bench, case, _pool_by_scatter)
