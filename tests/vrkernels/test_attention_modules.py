"""`nn.AdditiveAttention` against its equation, and `nn.DenseGATv2` against PyTorch Geometric."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from tests.support.cases import pair_holes
from vrkernels.nn import AdditiveAttention, DenseGATv2


def gradients(module, out):
    names, parameters = zip(*module.named_parameters(), strict=True)
    return dict(zip(names, torch.autograd.grad(out.sin().sum(), parameters), strict=True))


def attend(**options):
    return AdditiveAttention(4)(torch.ones(2, 1, 4), torch.ones(2, 5, 4), **options)


def test_each_head_weighs_its_slice_of_the_values(backend):
    module = AdditiveAttention(6, key_dim=4, heads=2, activation="leaky_relu", negative_slope=0.3)
    query, key = torch.randn(2, 4, 6), torch.randn(2, 5, 4)
    mask = pair_holes(2, 4, 5, 0.7)
    hidden = F.leaky_relu(module.query_proj(query)[:, :, None] + module.key_proj(key)[:, None], 0.3)
    scores = torch.einsum("bnshu,hu->bhns", hidden.unflatten(-1, (2, 3)), module.weight)
    weights = scores.masked_fill(~mask[:, None], -1e9).softmax(-1) * mask[:, None]
    expected = torch.cat([weights[:, 0] @ key[..., :2], weights[:, 1] @ key[..., 2:]], -1)
    expected_gradients = gradients(module, expected)

    query[:, -1] = key[:, -1] = torch.nan  # padding
    module.to(backend.device)
    found = module(query.to(backend.device), key.to(backend.device), mask=mask.to(backend.device))
    assert_close(found, (expected, weights), check_device=False)
    assert_close(gradients(module, found[0]), expected_gradients, check_device=False)


def test_one_head_keeps_its_state_dict_and_needs_no_newer_attribute():
    module = AdditiveAttention(6, key_dim=4, hidden=5)
    shapes = {name: tuple(value.shape) for name, value in module.state_dict().items()}
    assert shapes == {"weight": (1, 5), "query_proj.weight": (5, 6), "key_proj.weight": (5, 4)}
    inputs = torch.randn(2, 3, 6), torch.randn(2, 7, 4)
    expected = module(*inputs)
    for option in ("heads", "activation", "negative_slope", "dropout"):
        delattr(module, option)
    assert_close(module(*inputs), expected)


@pytest.mark.parametrize(
    "weights_of",
    [
        lambda x, train: AdditiveAttention(4, dropout=0.25).train(train)(x, x)[1],
        lambda x, train: DenseGATv2(4, 3, dropout=0.25).train(train)(
            x, torch.ones(40, 40), return_weights=True
        )[1],
    ],
    ids=["attention", "gat"],
)
def test_dropout_acts_in_training_only(weights_of):
    x = torch.randn(2, 40, 4)
    found = []
    for train in (True, False):
        torch.manual_seed(1)
        found.append(weights_of(x, train))
    dropped, whole = found
    assert whole.all()
    assert 0.2 < (dropped == 0).float().mean() < 0.3
    assert_close(dropped, whole * (dropped != 0) / 0.75)


@pytest.mark.slow  # importing PyTorch Geometric
@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"heads": 3, "negative_slope": 0.05},
        {"heads": 2, "concat": False, "residual": True},
        {"heads": 2, "add_self_loops": False, "share_weights": True},
        {"heads": 2, "bias": False, "residual": True},
        {"heads": 2, "edge_dim": 3, "add_self_loops": False},
        *({"edge_dim": 3, "fill_value": fill} for fill in ("mean", "add", "max", "min", "mul", 0.5)),
    ],
    ids=str,
)
def test_gat_equals_pytorch_geometric_on_directed_graphs_of_several_sizes(options):
    geometric = pytest.importorskip("torch_geometric")
    graph_of_node = torch.tensor([0] * 9 + [1] + [2] * 5)
    edge_index = ((graph_of_node[:, None] == graph_of_node) & (torch.rand(15, 15) < 0.3)).nonzero().T
    nodes = torch.randn(15, 6, requires_grad=True)
    peer = geometric.nn.GATv2Conv(6, 5, **options)
    for parameter in peer.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    ours = DenseGATv2(6, 5, **options)
    ours.load_state_dict(peer.state_dict())

    adj = geometric.utils.to_dense_adj(edge_index, graph_of_node)
    edge_attr = dense_attr = None
    if "edge_dim" in options:
        edge_attr = torch.randn(edge_index.shape[1], 3, requires_grad=True)
        dense_attr = geometric.utils.to_dense_adj(edge_index, graph_of_node, edge_attr)
        dense_attr = dense_attr.masked_fill(adj[..., None] == 0, torch.nan)
    leaves = [nodes] if edge_attr is None else [nodes, edge_attr]

    expected, (edges, edge_weights) = peer(nodes, edge_index, edge_attr, return_attention_weights=True)
    x, mask = geometric.utils.to_dense_batch(nodes, graph_of_node, fill_value=torch.nan)
    found, weights = ours(x, adj, mask, dense_attr, return_weights=True)
    assert_close(found[mask], expected)
    assert not found[~mask].any()
    assert_close(weights.movedim(1, -1), geometric.utils.to_dense_adj(edges, graph_of_node, edge_weights))
    assert_close(
        *(torch.autograd.grad(out.sin().sum(), leaves, retain_graph=True) for out in (found, expected))
    )
    assert_close(gradients(ours, found), gradients(peer, expected), rtol=1e-4, atol=1e-5)


def test_gat_shares_one_graph_compiles_and_obeys_autocast():
    module = DenseGATv2(6, 5, heads=2)
    x, adj = torch.randn(3, 7, 6), torch.rand(7, 7) < 0.4
    before = adj.clone()
    expected = module(x, adj.repeat(3, 1, 1))
    assert_close(module(x, adj), expected)
    assert_close(torch.compile(module, fullgraph=True, backend="eager")(x, adj), expected)
    with torch.autocast("cpu"):
        assert_close(module(x, adj), expected.bfloat16(), rtol=0.05, atol=0.05)
    assert torch.equal(adj, before)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("heads", lambda: AdditiveAttention(4, heads=0)),
        ("activation", lambda: AdditiveAttention(4, activation="gelu")),
        ("value", lambda: AdditiveAttention(4, heads=3)(torch.ones(1, 2, 4), torch.ones(1, 2, 4))),
        ("mask", lambda: attend(mask=torch.ones(2, 5))),
        ("mask", lambda: attend(mask=torch.ones(2, 4, dtype=torch.bool))),
        ("mask", lambda: attend(mask=torch.ones(2, 3, 5, dtype=torch.bool))),
        ("mask", lambda: attend(mask=[True] * 5)),
        ("mask", lambda: AdditiveAttention(4).project_key(torch.ones(2, 5, 4), torch.ones(2, 5))),
        ("projected_key", lambda: attend(projected_key=torch.ones(3, 5, 4))),
        ("edge_attr", lambda: DenseGATv2(4, 4)(*[torch.ones(1, 4, 4)] * 2, None, torch.ones(4, 4, 2))),
        ("fill_value", lambda: DenseGATv2(4, 4, edge_dim=2, fill_value="median")),
        ("dropout", lambda: DenseGATv2(4, 4, dropout=2)),
        ("x", lambda: DenseGATv2(4, 4)(torch.ones(1, 3, 5), torch.ones(1, 3, 3))),
        ("adj", lambda: DenseGATv2(4, 4)(torch.ones(1, 3, 4), torch.tensor([[0, 1, 2], [1, 2, 0]]))),
        ("mask", lambda: DenseGATv2(4, 4)(torch.ones(1, 3, 4), torch.ones(1, 3, 3), torch.ones(1, 3))),
    ],
)
def test_a_wrong_argument_is_named(name, call):
    with pytest.raises((TypeError, ValueError), match=rf"^{name} "):
        call()
