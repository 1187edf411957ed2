"""`compat.generalized_rspmm` behaves as the original, and prepares a graph only when it must."""

import weakref

import pytest
import torch

import vrkernels
from vrkernels import _native, backends
from vrkernels.compat import generalized_rspmm, recent_graphs

N, R, E, F = 6, 2, 16, 3


def arguments():
    """Small whole numbers, so that ties are common. The last row is empty."""
    edge_index = torch.stack([torch.randint(N - 1, (E,)), torch.randint(N, (E,))])
    floats = [torch.randint(-1, 3, shape).float().requires_grad_() for shape in ((E,), (R, F), (N, F))]
    return [edge_index, torch.randint(R, (E,)), *floats]


def original(edge_index, edge_type, edge_weight, relation, input, incoming, sum, mul):
    """The result and its three gradients, an edge at a time."""
    limits = torch.finfo(input.dtype)
    start, fold = {
        "add": (0, torch.add),
        "max": (limits.min, torch.maximum),
        "min": (limits.max, torch.minimum),
    }[sum]
    combine = {"mul": torch.mul, "add": torch.add}[mul]
    edges = zip(*edge_index, edge_type, edge_weight, strict=True)
    sent = [(row, weight * combine(relation[kind], input[column])) for row, column, kind, weight in edges]
    out = torch.full_like(input, start)
    for row, term in sent:
        out[row] = fold(out[row], term.detach())
    counted = [term * incoming[row] * (sum == "add" or term == out[row]) for row, term in sent]
    return out, *torch.autograd.grad(torch.stack(counted).sum(), (edge_weight, relation, input))


def assert_as_the_original(given, sum="add", mul="mul", function=generalized_rspmm, device="cpu"):
    incoming = torch.randn(N, F)
    out = function(*(each.to(device) for each in given), sum=sum, mul=mul).cpu()
    found = out, *torch.autograd.grad(out, given[2:], incoming)
    torch.testing.assert_close(found, original(*given, incoming, sum, mul))


@pytest.mark.parametrize("mul", ["mul", "add"])
@pytest.mark.parametrize("sum", ["add", "max", "min"])
def test_direction_ties_and_empty_rows(backend, sum, mul):
    assert_as_the_original(arguments(), sum, mul, device=backend.device)


def test_the_reference_keeps_the_ties_when_it_stands_in(native, monkeypatch):
    given = arguments()
    generalized_rspmm(*given)
    monkeypatch.setattr(backends.availability, "_reported_causes", set())
    monkeypatch.delattr(_native.instruction_sets[_native.instruction_set()], "typed_edges_backward")
    try:
        with vrkernels.use_backend("auto"), pytest.warns(backends.FallbackWarning):
            assert_as_the_original(given, "max")
    finally:
        backends.FAILED.clear()


@pytest.mark.parametrize("request_", ["auto", "reference"])
def test_it_compiles_whole(request_):
    torch.compiler.reset()
    compiled = torch.compile(generalized_rspmm, fullgraph=True, dynamic=True, backend="aot_eager")
    with vrkernels.use_backend(request_):
        assert_as_the_original(arguments(), "max", function=compiled)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("sum", "mean"),
        ("mul", "multiply"),
        ("input", torch.ones(1, N, F)),
        ("relation", torch.ones(R, F + 1)),
        ("edge_weight", torch.ones(E + 1)),
        ("edge_index", torch.full((2, E), N)),
        ("edge_type", torch.full((E,), R)),
    ],
)
def test_wrong_arguments(name, value):
    given = dict(
        zip(("edge_index", "edge_type", "edge_weight", "relation", "input"), arguments(), strict=True)
    )
    with pytest.raises(ValueError, match=f"^{name} "):
        generalized_rspmm(**given | {name: value})


@pytest.fixture
def prepared(monkeypatch):
    """A weak reference to each graph that has been prepared."""
    graphs = []
    prepare = recent_graphs._prepare

    def noting(*given):
        graph = prepare(*given)
        graphs.append(weakref.ref(graph))
        return graph

    monkeypatch.setattr(recent_graphs, "_prepare", noting)
    return graphs


def test_layers_share_a_graph_even_through_new_views(prepared):
    first, second = arguments(), arguments()
    for _ in range(3):
        generalized_rspmm(first[0][:], *first[1:])
        generalized_rspmm(*second)
    assert len(prepared) == 2


def test_other_sizes_get_another_graph():
    given = arguments()
    generalized_rspmm(*given)
    assert len(generalized_rspmm(*given[:4], torch.ones(N + 2, F))) == N + 2


@pytest.mark.parametrize("place", [0, 1], ids=["edge_index", "edge_type"])
@pytest.mark.parametrize(
    "clear",
    [torch.Tensor.zero_, lambda t: t[..., :9].zero_(), lambda t: t.data.zero_(), lambda t: t.numpy().fill(0)],
    ids=["itself", "a view", "data", "numpy"],
)
def test_a_change_in_place_is_noticed(place, clear):
    given = arguments()
    generalized_rspmm(*given)
    clear(given[place])
    assert_as_the_original(given)


def test_a_counted_change_is_noticed_without_reading_values(monkeypatch):
    """As on a GPU."""
    monkeypatch.setattr(recent_graphs, "_holds", lambda *_: True)
    given = arguments()
    generalized_rspmm(*given)
    given[0][1, :9] = 0
    assert_as_the_original(given)


def test_inference_mode_and_training_share_a_graph(prepared):
    given = arguments()
    with torch.inference_mode():
        expected = generalized_rspmm(*given)
        made_here = given[0].clone()
        torch.testing.assert_close(generalized_rspmm(made_here, *given[1:]), expected)
        made_here[0] = N - 1
        assert not generalized_rspmm(made_here, *given[1:])[:-1].any()
    assert_as_the_original(given)
    assert len(prepared) == 3


def test_graphs_are_few_and_die_with_their_edges(prepared):
    batches = [arguments() for _ in range(9)]
    for index in range(len(batches)):
        generalized_rspmm(*batches[index])
    assert sum(graph() is not None for graph in prepared) == recent_graphs.MOST_GRAPHS
    batches.clear()
    assert all(graph() is None for graph in prepared)
