"""`GATv2Conv` beside PyTorch Geometric's layer, and a decoder's `AdditiveAttention` beside plain PyTorch."""

import importlib.util
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

import vrkernels
from vrkernels.bench import measure
from vrkernels.bench.graph_cases import citations

from . import Bench, Rows

DECODED_STEPS = 20


class Workload(NamedTuple):
    edge_index: Callable[[], Tensor]
    nodes: int
    inputs: int
    heads: int
    channels: int
    edge_dim: int | None = None
    trains_input: bool = True  # false for a first layer, whose input is data
    density: float = 1.0  # the share of the input that is not zero


def molecules(count: int, atoms: int) -> Tensor:
    """Each is a tree with two more bonds, which close rings. A bond is an edge each way."""
    later = torch.arange(1, atoms).expand(count, -1)
    earlier = (later - torch.randint(1, 4, later.shape)).clamp(min=0)
    closing = torch.randint(atoms - 5, (count, 2))
    bonds = torch.stack([torch.cat([later, closing], 1), torch.cat([earlier, closing + 5], 1)])
    bonds = bonds + atoms * torch.arange(count)[:, None]
    return torch.cat([bonds, bonds.flip(0)], 2).flatten(1)


CORA = partial(citations, 2_708, 10_556)
WORKLOADS = {
    "arxiv": Workload(partial(citations, 169_343, 1_166_243), 169_343, 128, 4, 32),
    "Cora, hidden layer": Workload(CORA, 2_708, 64, 8, 8),
    "Cora, first layer": Workload(CORA, 2_708, 1_433, 8, 8, trains_input=False, density=0.0127),
    "Cora, dense inputs": Workload(CORA, 2_708, 1_433, 8, 8, trains_input=False),
    "128 molecules": Workload(partial(molecules, 128, 26), 128 * 26, 128, 4, 32, edge_dim=16),
}


def _check_agreement(results: dict[str, Tensor]) -> None:
    expected = results["ours"]
    tolerance = math.sqrt(torch.finfo(expected.dtype).eps)
    for name, found in results.items():
        if not (found - expected).norm() <= tolerance * expected.norm():
            raise RuntimeError(f"{name} disagrees with ours")


def training_steps(bench: Bench, work: Workload, compiles: bool = True) -> dict[str, measure.Step]:
    """Forward plus backward. Ours keeps nothing between calls, so it sorts the edges in each."""
    where: dict[str, Any] = {"device": bench.device, "dtype": bench.dtype}
    sizes = work.inputs, work.channels, work.heads
    ours = vrkernels.nn.GATv2Conv(*sizes, edge_dim=work.edge_dim, **where)
    layers: dict[str, Any] = {"ours": ours}
    if importlib.util.find_spec("torch_geometric"):
        from torch_geometric.nn import GATv2Conv

        layers["eager"] = GATv2Conv(*sizes, edge_dim=work.edge_dim)
        layers["eager"].load_state_dict(ours.state_dict(keep_vars=True), assign=True)
        if compiles:
            torch.compiler.reset()
            layers["compiled"] = torch.compile(layers["eager"], dynamic=False)

    x = torch.randn(work.nodes, work.inputs, **where)
    x = (x * (torch.rand(x.shape, device=bench.device) < work.density)).requires_grad_(work.trains_input)
    edge_index = work.edge_index().to(bench.device)
    edge_attr = torch.randn(edge_index.shape[1], work.edge_dim, **where) if work.edge_dim else None
    _check_agreement({name: layer(x, edge_index, edge_attr).detach() for name, layer in layers.items()})
    incoming = torch.randn(work.nodes, work.heads * work.channels, **where)
    leaves = [*ours.parameters(), x] if work.trains_input else list(ours.parameters())

    def train(layer: Any) -> None:
        torch.autograd.grad(layer(x, edge_index, edge_attr), leaves, incoming)

    return {name: partial(train, layer) for name, layer in layers.items()}


def graph_attention(bench: Bench) -> Rows:
    for name, work in WORKLOADS.items():
        # A step of PyTorch Geometric's layer takes seconds on the largest graph.
        own = replace(bench, rounds=min(bench.rounds, 3)) if work.nodes > 10**5 else bench
        yield name, own.time_and_memory(training_steps(bench, work))


def _plain_step(module: Any, query: Tensor, key: Tensor, *, mask: Tensor, projected_key: Tensor) -> Any:
    """What a user would write for one query."""
    hidden = torch.tanh(F.linear(query, module.query_proj.weight) + projected_key)
    if module.heads == 1:
        weights = (hidden @ module.weight[0]).masked_fill(~mask, -torch.inf).softmax(-1)[:, None]
        return weights @ key, weights
    scores = (hidden.unflatten(2, module.weight.shape) * module.weight).sum(3)
    weights = scores.masked_fill(~mask[..., None], -torch.inf).softmax(1)
    return (weights[..., None] * key.unflatten(2, (module.heads, -1))).sum(1).flatten(1)[:, None], weights


def decoding_steps(bench: Bench, batch: int, keys: int, dim: int, heads: int, trains: bool) -> dict[str, Any]:
    module = vrkernels.nn.AdditiveAttention(dim, heads=heads, device=bench.device, dtype=bench.dtype)
    key = torch.randn(batch, keys, dim, device=bench.device, dtype=bench.dtype, requires_grad=trains)
    queries = torch.randn(DECODED_STEPS, batch, 1, dim, device=bench.device, dtype=bench.dtype).unbind()
    mask = torch.ones(batch, keys, dtype=torch.bool, device=bench.device)

    @torch.set_grad_enabled(trains)
    def decode(step: Any) -> Tensor:
        projected = module.project_key(key)
        out = torch.cat([step(query, key, mask=mask, projected_key=projected)[0] for query in queries], 1)
        if trains:
            torch.autograd.grad(out.sum(), [key, *module.parameters()])
        return out.detach()

    steps = {"ours": partial(decode, module), "eager": partial(decode, partial(_plain_step, module))}
    _check_agreement({name: step() for name, step in steps.items()})
    return steps


def decoding(bench: Bench) -> Rows:
    for batch, keys, dim, heads in ((1, 20, 128, 1), (1, 50, 256, 1), (1, 50, 256, 4), (32, 50, 256, 4)):
        for trains in (False, True):
            mode = "training" if trains else "inference"
            name = f"B = {batch}, S = {keys}, dim = {dim}, heads = {heads}, {mode}"
            yield name, bench.time_and_memory(decoding_steps(bench, batch, keys, dim, heads, trains))
