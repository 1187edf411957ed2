"""`nn.GATv2Conv` against PyTorch Geometric's layer, and inside that library's machinery."""

import copy
import pickle
import subprocess
import sys

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

import vrkernels
from tests.support.cases import edge_list

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*torch.jit.script")]
FILL_VALUES = ["mean", "add", "max", "min", "mul", 0.5, torch.tensor([1.0, -2.0, 3.0])]


@pytest.fixture(scope="module")
def geometric():
    return pytest.importorskip("torch_geometric")


class Model(torch.nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x, edge_index):
        return self.layer(x, edge_index)


def twins(geometric, *arguments, **options):
    peer = geometric.nn.GATv2Conv(*arguments, **options)
    for parameter in peer.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    ours = vrkernels.nn.GATv2Conv(*arguments, **options)
    ours.load_state_dict(peer.state_dict())
    return ours, peer


def test_any_options_give_the_same_results_and_gradients(geometric):
    flags = ("concat", "add_self_loops", "bias", "share_weights", "residual")
    drawn = {name: st.booleans() for name in flags} | {"heads": st.integers(1, 3)}
    drawn |= {"edge_dim": st.sampled_from([None, 3]), "fill_value": st.sampled_from(FILL_VALUES)}

    @settings(max_examples=5 * settings().max_examples)
    @given(st.fixed_dictionaries(drawn), st.booleans(), st.integers(0, 60), st.integers(0, 2**31))
    def check(options, bipartite, E, seed):
        torch.manual_seed(seed)
        nodes = [torch.randn(count, 6, requires_grad=True) for count in ((9, 7) if bipartite else (8,))]
        edge_index = edge_list(len(nodes[0]), len(nodes[-1]), E)
        edge_attr = [torch.randn(E, 3, requires_grad=True)] if options["edge_dim"] else []
        found = []
        for layer in twins(geometric, (6, 6) if bipartite else 6, 5, **options):
            x = tuple(nodes) if bipartite else nodes[0]
            out, (edges, weights) = layer(x, edge_index, *edge_attr, return_attention_weights=True)
            leaves = [*nodes, *edge_attr, *layer.parameters()]
            grads = torch.autograd.grad(
                out.sin().sum() + weights.square().sum(), leaves, materialize_grads=True
            )
            found.append((out, edges, weights, grads))
        assert_close(*found, rtol=1e-3, atol=1e-3)

    check()


def test_the_same_seed_builds_the_same_layer_and_lazy_sizes_are_filled(geometric):
    x, edge_index, edge_attr = (torch.randn(9, 6), torch.randn(7, 4)), edge_list(9, 7, 30), torch.randn(30)
    found = []
    for kind in (vrkernels.nn.GATv2Conv, geometric.nn.GATv2Conv):
        torch.manual_seed(0)
        layer = kind((-1, -1), 5, heads=2, edge_dim=-1, residual=True)
        outs = [layer(x, edge_index, edge_attr) for _ in range(2)]
        found.append((outs, layer.state_dict()))
    assert_close(*found)


def test_sequential(geometric):
    x, edge_index = torch.randn(8, 6), edge_list(8, 8, 30)
    steps = [[(layer, "x, edge_index -> x"), torch.nn.ELU()] for layer in twins(geometric, 6, 5)]
    assert_close(*(geometric.nn.Sequential("x, edge_index", each)(x, edge_index) for each in steps))


def test_it_is_fused_under_to_hetero_and_after_pickling(geometric):
    layer = vrkernels.nn.GATv2Conv((-1, -1), 4, add_self_loops=False)
    kinds = [("user", "rates", "film"), ("film", "rated_by", "user")]
    hetero = geometric.nn.to_hetero(Model(layer), (["user", "film"], kinds))
    x = {"user": torch.randn(9, 6), "film": torch.randn(7, 3)}
    edges = edge_list(9, 7, 30)
    out = hetero(x, {kinds[0]: edges, kinds[1]: edges.flip(0)})["film"]

    trained = next(module for name, module in hetero.named_modules() if name.endswith("user__rates__film"))
    peer = geometric.nn.GATv2Conv((6, 3), 4, add_self_loops=False)
    peer.load_state_dict(trained.state_dict())
    assert_close(out, peer((x["user"], x["film"]), edges))
    for twin in (trained, copy.deepcopy(trained), pickle.loads(pickle.dumps(trained))):
        with torch.autograd.profiler.profile() as profile:
            assert torch.equal(twin((x["user"], x["film"]), edges), out)
        assert vrkernels._native.cpu is None or "vrkernels_graph_attention" in {
            e.name for e in profile.function_events
        }


@pytest.mark.parametrize("name", ["GNNExplainer", "AttentionExplainer"])
def test_explainers_find_the_same_edges(geometric, name):
    x, edge_index = torch.randn(8, 6), edge_list(8, 8, 30)
    config = {"mode": "regression", "task_level": "node", "return_type": "raw"}
    masks = []
    for layer in twins(geometric, 6, 5, heads=2):
        torch.manual_seed(0)
        algorithm = getattr(geometric.explain, name)(**{"epochs": 3} if name == "GNNExplainer" else {})
        explainer = geometric.explain.Explainer(layer, algorithm, "model", config, edge_mask_type="object")
        masks.append(explainer(x, edge_index).edge_mask)
    assert masks[0].any()
    assert_close(*masks, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("options", [{"aggr": "max"}, {"flow": "target_to_source"}], ids=str)
def test_options_of_message_passing_keep_their_meaning(geometric, options):
    x, edge_index = torch.randn(8, 6), edge_list(8, 8, 30)
    assert_close(*(layer(x, edge_index) for layer in twins(geometric, 6, 5, **options)))


def test_a_hook_on_a_projection_takes_effect(geometric):
    x, edge_index, edge_attr = torch.randn(8, 6), edge_list(8, 8, 30), torch.randn(30, 3)
    layers = twins(geometric, 6, 5, heads=2, edge_dim=3)
    for layer in layers:
        for projection in (layer.lin_l, layer.lin_edge):
            projection.register_forward_hook(lambda _, __, out: 2 * out)
    assert_close(*(layer(x, edge_index, edge_attr) for layer in layers), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_16_bits_and_autocast(geometric, dtype):
    x, edge_index, edge_attr = torch.randn(8, 6), edge_list(8, 8, 30), torch.randn(30, 3)
    ours, peer = twins(geometric, 6, 5, heads=2, edge_dim=3)
    expected = peer(x, edge_index, edge_attr)
    with torch.autocast("cpu", dtype):
        mixed = ours(x, edge_index, edge_attr)
        assert mixed.dtype == peer(x, edge_index, edge_attr).dtype
    narrow = ours.to(dtype)(x.to(dtype), edge_index, edge_attr.to(dtype))
    assert narrow.dtype == dtype
    for found in (mixed, narrow):
        assert (found - expected).norm() < 4 * torch.finfo(dtype).eps * expected.norm()


def test_one_compiled_graph_serves_graphs_of_any_size(geometric):
    ours, peer = twins(geometric, 64, 32, heads=2, edge_dim=3)
    torch.compiler.reset()
    compiled = torch.compile(ours, fullgraph=True, dynamic=True, backend="aot_eager")
    for nodes, edges, stance in ((9, 30, "default"), (2000, 70, "fail_on_recompile")):
        inputs = torch.randn(nodes, 64) / 8, edge_list(nodes, nodes, edges), torch.randn(edges, 3)
        with torch.compiler.set_stance(stance):
            assert_close(compiled(*inputs), peer(*inputs), rtol=1e-4, atol=1e-4)


def test_dropout_acts_in_training_only_and_follows_the_seed():
    layer = vrkernels.nn.GATv2Conv(4, 3, heads=4, dropout=0.25)
    x, edge_index = torch.randn(40, 4), edge_list(40, 40, 800)

    def weights(seed):
        torch.manual_seed(seed)
        return layer(x, edge_index, return_attention_weights=True)[1][1]

    dropped = weights(1)
    assert torch.equal(dropped, weights(1))
    assert not torch.equal(dropped, weights(2))
    assert 0.2 < (dropped == 0).float().mean() < 0.3
    layer.eval()
    assert_close(dropped, weights(1) * (dropped != 0) / 0.75)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("x", {"x": torch.ones(2, 8, 6)}),
        ("x", {"x": (torch.ones(8, 6), None)}),
        ("edge_index", {"edge_index": torch.zeros(5, 2, dtype=torch.int64)}),
        ("edge_index", {"edge_index": torch.full((2, 5), 8)}),
        ("edge_attr", {"edge_attr": torch.ones(4, 3)}),
        ("edge_attr", {"edge_attr": torch.ones(5, 2)}),
    ],
)
def test_a_wrong_argument_is_named(name, changes):
    right = {"x": torch.ones(8, 6), "edge_index": edge_list(8, 8, 5), "edge_attr": torch.ones(5, 3)}
    with pytest.raises((TypeError, ValueError), match=f"^{name} "):
        vrkernels.nn.GATv2Conv(6, 5, edge_dim=3)(**right | changes)


WITHOUT_GEOMETRIC = """
import sys, torch, vrkernels
assert "torch_geometric" not in sys.modules
sys.modules["torch_geometric"] = None
state, inputs, expected = torch.load(sys.argv[1])
layer = vrkernels.nn.GATv2Conv((-1, 6), 5, heads=2, edge_dim=3, residual=True)
assert layer(*inputs).isfinite().all()
layer.load_state_dict(state)
torch.testing.assert_close(layer(*inputs), expected, rtol=1e-4, atol=1e-4)
"""


def test_it_needs_no_pytorch_geometric(geometric, tmp_path):
    _, peer = twins(geometric, 6, 5, heads=2, edge_dim=3, residual=True)
    inputs = torch.randn(8, 6), edge_list(8, 8, 30), torch.randn(30, 3)
    torch.save((peer.state_dict(), inputs, peer(*inputs)), tmp_path / "call.pt")
    subprocess.run([sys.executable, "-c", WITHOUT_GEOMETRIC, tmp_path / "call.pt"], check=True)
