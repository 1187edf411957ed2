"""NBFNet's layer against its equations, a node at a time."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

from tests.support.cases import MESSAGES, REDUCTIONS, typed_graph
from vrkernels import RelationGraph
from vrkernels.nn import RelationalConv

B, N, R, D = 2, 6, 3, 4


def by_equations(layer, x, graph, boundary, query, edge_weight):
    weights = dict(layer.named_parameters())
    if layer.query_dim:
        relation = F.linear(query, weights["relation_linear.weight"], weights["relation_linear.bias"])
    else:
        relation = weights["relation.weight"]
    relation = relation.view(-1, R, D)
    source, target = graph.edge_index
    log_degrees = (target.bincount(minlength=N) + 1).to(x).log()
    updates = []
    for node in range(N):
        mine = target == node
        states, relations = x[:, source[mine]], relation[:, graph.edge_type[mine]]
        sent = states * relations if layer.message == "multiply" else states + relations
        sent = torch.cat([sent, boundary[:, node, None]], 1)
        share = torch.cat([edge_weight[mine], x.new_ones(1)])[:, None]
        found = {name: getattr(sent * share, name)(1) for name in ("sum", "mean", "amax", "amin")}
        deviation = ((sent**2 * share).mean(1) - found["mean"] ** 2).clamp(min=1e-6).sqrt()
        scale = float(log_degrees[node] / log_degrees.mean())
        principal = torch.stack([found["mean"], found["amax"], found["amin"], deviation], -1)
        found["pna"] = (principal[..., None] * x.new_tensor([1, scale, 1 / max(scale, 0.01)])).flatten(1)
        updates.append(found.get(layer.reduce, found.get(f"a{layer.reduce}")))
    joined = torch.cat([x, torch.stack(updates, 1)], -1)
    out = F.linear(joined, weights["linear.weight"], weights["linear.bias"])
    return F.layer_norm(out, out.shape[-1:], weights["layer_norm.weight"], weights["layer_norm.bias"]).relu()


def inputs(dtype=torch.float32):
    x, boundary = torch.randn(2, B, N, D, dtype=dtype)
    query, edge_weight = torch.randn(B, 5, dtype=dtype), torch.rand(17, dtype=dtype)
    return {
        "x": x,
        "graph": typed_graph(N, 17, R),
        "boundary": boundary,
        "query": query,
        "edge_weight": edge_weight,
    }


@pytest.mark.parametrize("reduce", [*REDUCTIONS, "pna"])
@pytest.mark.parametrize("message", MESSAGES)
@pytest.mark.parametrize(("query_dim", "dtype"), [(None, torch.float64), (5, torch.float32)], ids=str)
def test_outputs_and_gradients(query_dim, dtype, message, reduce):
    layer = RelationalConv(D, 7, R, query_dim=query_dim, message=message, reduce=reduce, dtype=dtype)
    given = inputs(dtype)
    leaves = [
        *layer.parameters(),
        *(given[name].requires_grad_() for name in ("x", "boundary", "edge_weight")),
    ]
    incoming = torch.randn(B, N, 7, dtype=dtype)
    outputs = layer(**given), by_equations(layer, **given)
    torch.testing.assert_close(*((out, torch.autograd.grad(out, leaves, incoming)) for out in outputs))


@pytest.mark.parametrize("reduce", ["sum", "pna"])
def test_it_compiles_whole_and_obeys_autocast(reduce):
    layer, given = RelationalConv(D, 7, R, query_dim=5, reduce=reduce, layer_norm=False), inputs()
    expected = layer(**given)
    torch.compiler.reset()
    torch.testing.assert_close(torch.compile(layer, fullgraph=True, backend="eager")(**given), expected)
    with torch.autocast("cpu", torch.bfloat16):
        found = layer(**given)
    assert found.dtype == torch.bfloat16
    assert (found - expected).norm() < 0.03 * expected.norm()


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_gives_the_same_bits(fused_backend, reentrant):
    layer = RelationalConv(D, D, R, reduce="max", device=fused_backend.device)
    graph = typed_graph(N, 17, R).to(fused_backend.device)
    x = torch.randn(B, N, D, device=fused_backend.device, requires_grad=True)
    grads = []
    for call in (layer, partial(checkpoint, layer, use_reentrant=reentrant)):
        x.grad = None
        call(x, graph, x.detach()).square().sum().backward()
        grads.append(x.grad)
    assert torch.equal(*grads)


def test_it_trains_under_distributed_data_parallel(tmp_path):
    layer, given = RelationalConv(D, 7, R, query_dim=5), inputs()
    expected = torch.autograd.grad(layer(**given).sum(), list(layer.parameters()))
    store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        wrapped = DistributedDataParallel(layer)
        wrapped(**given).sum().backward()
    finally:
        torch.distributed.destroy_process_group()
    torch.testing.assert_close(tuple(weight.grad for weight in layer.parameters()), expected)


def test_principal_aggregation_on_a_graph_without_edges():
    nothing = torch.zeros(2, 0, dtype=torch.int64)
    graph, layer = RelationGraph(nothing, nothing[0], N, R), RelationalConv(D, D, R, reduce="pna")
    x = torch.randn(B, N, D)
    found = layer(x, graph, x)
    assert found.isfinite().all()
    torch.testing.assert_close(found.flip(1), layer(x.flip(1), graph, x.flip(1)))  # each node is on its own
    assert not torch.allclose(found[:, 0], found[:, 1])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("x", torch.ones(B, N, D + 1)),
        ("boundary", torch.ones(B, 1, D)),
        ("query", None),
        ("query", torch.ones(B + 1, 5)),
        ("graph", typed_graph(N, 17, R + 1)),
        ("graph", torch.zeros(2, 17)),
    ],
)
def test_wrong_inputs(name, value):
    with pytest.raises((TypeError, ValueError), match=f"^{name} "):
        RelationalConv(D, 7, R, query_dim=5)(**inputs() | {name: value})


@pytest.mark.parametrize(
    "option", [{"message": "rotate"}, {"reduce": "add"}, {"activation": "relu"}], ids=str
)
def test_wrong_options(option):
    with pytest.raises((TypeError, ValueError), match=next(iter(option))):
        RelationalConv(D, D, R, **option)
