"""Preparing a graph: its orderings, its refusals, and its copies."""

import copy
import io
import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.support.cases import typed_graph
from tests.vrkernels.ops.test_threads import threads
from vrkernels import RelationGraph, _native, propagate_relations
from vrkernels.ops.propagate_relations import ordering

EDGES = {"edge_index": torch.tensor([[0, 1], [2, 0]]), "edge_type": torch.tensor([1, 0])}
SIZES = {"num_nodes": 3, "num_relations": 2}


def arrays(graph):
    return [graph.edges, *graph.by_target, *graph.by_source, *graph.by_type]


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@given(st.integers(1, 9), st.integers(0, 60), st.integers(1, 4), st.integers(0, 2**31))
def test_each_ordering_is_a_stable_sort(N, E, R, seed):
    torch.manual_seed(seed)
    graph = typed_graph(N, E, R)
    edges = graph.edges.T.tolist()
    fields = {"by_source": (0, 1, 2), "by_target": (1, 0, 2), "by_type": (2, 0, 1)}
    for name, (row, first, second) in fields.items():
        offsets, listed = getattr(graph, name)
        expected = sorted((edge[row], edge[second], number, edge[first]) for number, edge in enumerate(edges))
        assert listed.T.tolist() == [[one, other, number] for _, other, number, one in expected]
        assert offsets.tolist() == [sum(edge[row] < end for edge in edges) for end in range(len(offsets))]


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("sizes", [(0, 0, 0), (5, 0, 2), (700, 30_000, 9), (40_000, 9_000, 20_000)])
def test_counting_gives_what_sorting_gives(native, sizes, count):
    N, _, R = sizes
    graph = typed_graph(*sizes, hubs=0.2)
    given = graph.edge_index.long(), graph.edge_type, N, R
    with threads(count):
        assert_same(ordering.by_counting(*given), ordering.by_sorting(*given))


def test_a_graph_is_prepared_without_the_extension(monkeypatch):
    expected = RelationGraph(**EDGES, **SIZES)
    monkeypatch.setattr(_native, "cpu", None)
    monkeypatch.setattr(_native, "instruction_sets", {})
    assert_same(arrays(RelationGraph(**EDGES, **SIZES)), arrays(expected))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("edge_index", torch.tensor([[0, 3], [2, 0]])),
        ("edge_index", torch.tensor([[0, 1], [-1, 0]])),
        ("edge_index", torch.tensor([[0, 1], [2**32, 0]])),
        ("edge_index", torch.tensor([[0, 1], [-(2**63), 0]])),
        ("edge_index", torch.tensor([[0, 1], [2**63 - 1, 0]])),
        ("edge_index", torch.tensor([[0, 1], [-5, 0]], dtype=torch.int32)),
        ("edge_index", torch.zeros(2, 2)),
        ("edge_index", torch.zeros(3, 2, dtype=torch.int64)),
        ("edge_index", [[0, 1], [2, 0]]),
        ("edge_type", torch.tensor([2, 0])),
        ("edge_type", torch.tensor([0, -1])),
        ("edge_type", torch.tensor([0])),
        ("edge_type", torch.tensor([0.0, 1.0])),
        ("edge_type", torch.tensor([0, 1], device="meta")),
        ("num_nodes", 3.0),
        ("num_nodes", 2**31),
        ("num_relations", -1),
    ],
)
@pytest.mark.parametrize("extension", [_native.cpu, None], ids=["counting", "sorting"])
def test_bad_input_is_refused_by_name(name, value, extension, monkeypatch):
    monkeypatch.setattr(_native, "cpu", extension)
    with pytest.raises((TypeError, ValueError), match=name):
        RelationGraph(**EDGES | SIZES | {name: value})


def test_a_graph_keeps_its_own_copy_of_edges_of_any_dtype_and_stride():
    edge_index, edge_type = EDGES["edge_index"].int().T.contiguous().T, EDGES["edge_type"].int()
    graph = RelationGraph(edge_index, edge_type, **SIZES)
    edge_index.zero_()
    edge_type.zero_()
    assert_same(arrays(graph), arrays(RelationGraph(**EDGES, **SIZES)))
    assert graph.in_degree.tolist() == [1, 0, 1]


def saved_and_loaded(graph):
    file = io.BytesIO()
    torch.save(graph, file)
    with torch.serialization.safe_globals([RelationGraph]):
        return torch.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize(
    "twin_of", [copy.copy, copy.deepcopy, lambda graph: pickle.loads(pickle.dumps(graph)), saved_and_loaded]
)
def test_a_graph_is_copied_and_pickled(twin_of):
    graph = typed_graph(7, 20, 3)
    twin = twin_of(graph)
    assert_same(arrays(twin), arrays(graph))
    assert repr(twin) == "RelationGraph(num_nodes=7, num_relations=3, num_edges=20, device=cpu)"


def test_moving_a_graph_leaves_the_original():
    graph = typed_graph(7, 20, 3)
    moved = graph.to("meta")
    assert all(each.is_meta for each in arrays(moved))
    assert all(each.is_cpu for each in arrays(graph))
    with pytest.raises(ValueError, match="graph is on meta"):
        propagate_relations(torch.ones(1, 7), torch.ones(1, 3), moved)


def test_a_graph_prepared_in_inference_mode_serves_training(backend):
    with torch.inference_mode():
        graph = RelationGraph(**EDGES, **SIZES).to(backend.device)
    x = torch.ones(1, 3, device=backend.device, requires_grad=True)
    propagate_relations(x, x.new_ones(1, 2), graph).sum().backward()
    assert x.grad.tolist() == [[1, 1, 0]]
