"""`DenseGATv2` beside the same layer in plain PyTorch and, if installed, PyTorch Geometric's sparse one."""

import importlib.util
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from vrkernels.bench import forms, measure, runner
from vrkernels.bench.cases import attention_case
from vrkernels.nn import DenseGATv2
from vrkernels.nn.attention import join_heads, split_heads

from . import Bench, Rows

HEADS = 4
HIDDEN = 64
USUAL_DENSITY = 0.3
# For each (graphs, nodes), shares of all possible edges.
DENSITIES = {
    (32, 100): (0.1, 0.03, 0.01, 0.003, 0.001),
    (4, 1000): (0.01, 0.003, 0.001, 0.0003),
    (1, 3000): (0.01, 0.003, 0.001),
}
Layer = Callable[[Tensor], Tensor]  # on a fixed batch of graphs


def _in_pytorch(
    module: DenseGATv2, adj: Tensor, attend: forms.Operator, linear: forms.Operator, x: Tensor
) -> Tensor:
    senders, receivers = (
        split_heads(linear(x, p.weight) + p.bias, HEADS) for p in (module.lin_l, module.lin_r)
    )
    mask = adj.mT | torch.eye(adj.shape[1], dtype=torch.bool, device=adj.device)
    out = attend(receivers, senders, module.att[0], senders, mask=mask, activation="leaky_relu")
    return join_heads(out) if module.bias is None else join_heads(out) + module.bias


def _dense_forms(module: DenseGATv2, adj: Tensor) -> dict[str, Layer]:
    torch.compiler.reset()
    eager = partial(_in_pytorch, module, adj, forms.eager("additive_attention"), F.linear)
    layers: dict[str, Layer] = {
        "eager": eager,
        "compiled": torch.compile(eager, fullgraph=True, dynamic=False),
    }
    if adj.is_cpu:
        layers["tuned"] = partial(
            _in_pytorch, module, adj, forms.tuned("additive_attention"), forms.onednn_linear
        )
    return layers


def _sparse_form(module: DenseGATv2, adj: Tensor) -> Layer:
    """It shares the parameters of `module`, and gets its list of edges untimed."""
    from torch_geometric.nn import GATv2Conv
    from torch_geometric.utils import dense_to_sparse

    peer = GATv2Conv(module.in_channels, HIDDEN, HEADS)
    peer.load_state_dict(module.state_dict(keep_vars=True), assign=True)
    edge_index, _ = dense_to_sparse(adj)
    return lambda x: peer(x.flatten(0, 1), edge_index).unflatten(0, x.shape[:2])


def training_steps(
    bench: Bench, graphs: int, nodes: int, density: float, inputs: int = HIDDEN, dense_forms: bool = False
) -> dict[str, measure.Step]:
    """Forward plus backward of each layer, once its output has been checked against ours."""
    module = DenseGATv2(inputs, HIDDEN, HEADS).to(bench.device, bench.dtype)
    x = torch.randn(graphs, nodes, inputs, device=bench.device, dtype=bench.dtype, requires_grad=True)
    adj = torch.rand(graphs, nodes, nodes, device=bench.device) < density
    layers: dict[str, Layer] = {"ours": partial(module, adj=adj)}
    if dense_forms:
        layers |= _dense_forms(module, adj)
    if importlib.util.find_spec("torch_geometric"):
        layers["GATv2Conv"] = _sparse_form(module, adj)

    expected = layers["ours"](x).detach()
    tolerance = math.sqrt(torch.finfo(bench.dtype).eps)
    for name, layer in layers.items():
        if not (layer(x) - expected).norm() <= tolerance * expected.norm():
            raise RuntimeError(f"{name} and DenseGATv2 disagree")
    incoming = torch.randn_like(expected)

    def train(layer: Layer) -> None:
        torch.autograd.grad(layer(x), [x, *module.parameters()], incoming)

    return {name: partial(train, layer) for name, layer in layers.items()}


def break_even(leads: dict[float, float]) -> float | None:
    """The density below which the sparse layer wins, from our lead over it at each of several.

    It is interpolated on logarithmic axes. None says that the measured densities do not enclose it.
    """
    lost = [density for density, lead in leads.items() if lead < 1]
    won_above = [density for density in leads if lost and density > max(lost)]
    if not won_above:
        return None
    low = max(lost)
    high = min(won_above)
    return low * (high / low) ** (math.log(leads[low]) / math.log(leads[low] / leads[high]))


def _attention_alone(bench: Bench) -> dict[str, Any]:
    case = attention_case(32, 100, 100, HIDDEN, H=HEADS, density=USUAL_DENSITY, gated=False)
    case = case.with_arguments(activation="leaky_relu").to(bench.device, bench.dtype)
    names = [name for name in forms.FORMS if name != "tuned" or bench.device.type == "cpu"]
    operators = {name: forms.FORMS[name](case.operator) for name in names}
    return bench.time_and_memory(runner.training_steps(operators, case))


def _sweep(bench: Bench, graphs: int, nodes: int) -> Rows:
    """Without the dense PyTorch forms, which take as long at any density."""
    size = f"B = {graphs}, N = {nodes}"
    leads = {}
    for density in DENSITIES[graphs, nodes]:
        row = bench.time(training_steps(bench, graphs, nodes, density))
        if "GATv2Conv" in row:
            leads[density] = row["GATv2Conv"]["ms"] / row["ours"]["ms"]
        yield f"{size}, {100 * density:g}% of the edges", row
    if (tie := break_even(leads)) is not None:
        yield f"{size}, GATv2Conv wins below {tie:.2%}", bench.time(training_steps(bench, graphs, nodes, tie))


def gat(bench: Bench) -> Rows:
    """Training steps with 4 heads of 64 channels on random graphs. Nodes are 64 wide unless stated."""
    usual = f"B = 32, N = 100, {USUAL_DENSITY:.0%} of the edges"
    yield f"{usual}, attention alone", _attention_alone(bench)
    for inputs in (HIDDEN, HEADS * HIDDEN):
        steps = training_steps(bench, 32, 100, USUAL_DENSITY, inputs, dense_forms=True)
        yield f"{usual}, nodes {inputs} wide", bench.time_and_memory(steps)
    for graphs, nodes in DENSITIES:
        yield from _sweep(bench, graphs, nodes)
