"""`propagate_sparse` on a million edges, beside plain PyTorch and, if installed, torch-scatter."""

import argparse
import importlib.util
import json
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import vrkernels
from vrkernels.bench import accuracy, forms, measure
from vrkernels.bench.cases import Case, leaf
from vrkernels.info import environment

STEPS, DEGREE = 3, 10


def with_torch_scatter(start: Tensor, edge_index: Tensor, logits: Tensor) -> Tensor:
    from torch_scatter import scatter_add, scatter_softmax

    (source, target), path = edge_index, [start]
    for scores in logits:
        weights = scatter_softmax(scores, source, dim=0, dim_size=len(start))
        sent = path[-1].index_select(0, source) * weights
        path.append(scatter_add(sent, target, dim=0, dim_size=len(start)))
    return torch.stack(path)


def build(layout: str, edges: int) -> Case:
    """`batched` is many graphs of 100 nodes; `sorted` is one, by source; `shuffled` has no order."""
    nodes = edges // DEGREE
    source, target = torch.randint(nodes, (2, edges))
    source = source if layout == "shuffled" else source.sort().values
    target = source // 100 * 100 + target % 100 if layout == "batched" else target
    edge_index = torch.stack([source, target.clamp(max=nodes - 1)])
    start = torch.rand(nodes).requires_grad_()
    return Case("propagate_sparse", {"start": start, "edge_index": edge_index, "logits": leaf(STEPS, edges)})


def compare(case: Case, device: torch.device, rounds: int) -> dict[str, Any]:
    operators: dict[str, forms.Operator] = {"ours": vrkernels.propagate_sparse}
    operators["eager"] = forms.eager(case.operator)
    if importlib.util.find_spec("torch_scatter"):
        operators["torch-scatter"] = with_torch_scatter
    found = {name: accuracy.results(operator, case) for name, operator in operators.items()}
    for name in operators.keys() - {"ours"}:
        torch.testing.assert_close(found["ours"], found[name], rtol=1e-4, atol=1e-4)
    cotangent = torch.randn_like(found["ours"]["output 0"])

    def train(operator: forms.Operator) -> None:
        torch.autograd.grad(operator(**case.arguments), list(case.leaves.values()), cotangent)

    steps: dict[str, measure.Step] = {k: partial(train, f) for k, f in operators.items()}
    times = measure.interleaved(steps, device, rounds)
    return {k: {**times[k], "peak_bytes": measure.peak_bytes(steps[k], device)} for k in steps}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edges", type=int, default=10**6)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--json", type=Path, metavar="FILE")
    options, rows = parser.parse_args(), {}
    torch.manual_seed(0)
    for layout in ("batched", "sorted", "shuffled"):
        case = build(layout, options.edges).to(options.device)
        rows[layout] = compare(case, options.device, options.rounds)
        for name, row in rows[layout].items():
            ratio, megabytes = row["ms"] / rows[layout]["ours"]["ms"], row["peak_bytes"] / 1e6
            print(f"{layout:10}{name:15}{row['ms']:8.1f} ms{ratio:6.1f}x{megabytes:7.0f} MB")
    if options.json:
        sizes = {"edges": options.edges, "steps": STEPS, "device": options.device.type}
        report = {"format_version": 1, "environment": environment(), **sizes, "layouts": rows}
        options.json.write_text(json.dumps(report, indent=1) + "\n")


if __name__ == "__main__":
    main()
