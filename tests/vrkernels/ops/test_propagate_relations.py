"""What the shared tests leave out: each option, hubs, skipped zeros, extreme values and tracing."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

import vrkernels
from tests.support import cases
from tests.support.cases import MESSAGES, REDUCTIONS, typed_edges
from tests.support.checks import assert_accurate, assert_same_bits, on_reference, run
from tests.vrkernels.ops.test_threads import threads
from vrkernels.bench import measure
from vrkernels.bench.accuracy import error_shares, results

each_message = pytest.mark.parametrize("message", MESSAGES)
each_reduction = pytest.mark.parametrize("reduce", REDUCTIONS)


def assert_as_the_reference(case, dtype=torch.float32):
    """For graphs on which the definition's loop would take long."""
    case = case.to(dtype=dtype)
    shares = error_shares(run(case), on_reference(case), on_reference(case.to(dtype=torch.float64)))
    assert {name: share for name, share in shares.items() if share > 1} == {}


@each_message
@each_reduction
@pytest.mark.parametrize("width", [None, 3])
def test_each_option(backend, width, message, reduce):
    assert_accurate(typed_edges(2, 5, 14, 2, width, message, reduce, weighted=bool(width)), backend)


def test_a_known_answer(backend):
    """Node 2 gets the edge from node 0 twice, and one from node 1."""
    graph = vrkernels.RelationGraph(torch.tensor([[0, 1, 0], [2, 2, 2]]), torch.tensor([0, 1, 0]), 3, 2)
    x, relation = torch.tensor([[1.0, 2, 4]]), torch.tensor([[10.0, 100]])
    arguments = [each.to(backend.device) for each in (x, relation, graph)]
    found = [
        vrkernels.propagate_relations(*arguments, reduce=name).tolist() for name in ("sum", "max", "min")
    ]
    assert found == [[[0, 0, 220]], [[0, 0, 200]], [[0, 0, 10]]]


@each_reduction
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(("B", "width"), [(5, None), (3, 6)])
def test_hubs_that_span_several_parts(native, B, width, reduce, dtype):
    assert_as_the_reference(typed_edges(B, 700, 20_000, 3, width, reduce=reduce, hubs=0.45), dtype)


@pytest.mark.parametrize(("B", "width"), [(1, None), (13, None), (30, 1), (600, None), (3, 200), (70, 2)])
def test_each_width_of_a_slice_and_several_waves(fused_backend, B, width):
    if fused_backend.name != "cpu":
        pytest.skip("only the CPU kernels cut columns into slices")
    assert_as_the_reference(typed_edges(B, 131, 700, 70, width, hubs=0.4))


def test_any_hubs_are_split_rightly(native):
    @given(st.lists(st.sampled_from([0, 1, 255, 256, 2044, 2048, 7000]), min_size=1, max_size=6))
    def check(degrees):
        ends = torch.repeat_interleave(torch.tensor(degrees)).expand(2, -1)
        graph = vrkernels.RelationGraph(ends, torch.zeros_like(ends[0]), len(degrees), 1)
        x = torch.ones(1, len(degrees), requires_grad=True)
        out = vrkernels.propagate_relations(x, torch.ones(1, 1), graph)
        assert out.tolist() == torch.autograd.grad(out.sum(), x)[0].tolist() == [degrees]

    check()


def test_the_bits_do_not_depend_on_the_threads(native):
    case = typed_edges(3, 900, 30_000, 5, 24, hubs=0.3)
    with threads(1):
        expected = run(case)
    with threads(3):
        assert_same_bits(run(case), expected)


def gradients(case, incoming):
    out = vrkernels.propagate_relations(**case.arguments)
    return out, *torch.autograd.grad(out, list(case.leaves.values()), incoming)


@each_message
@each_reduction
@pytest.mark.parametrize("spoiled", [None, "x", "relation", "edge_weight", "incoming"])
@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_skipping_zeros_changes_no_result(native, message, reduce, spoiled, value):
    """States and incoming gradients are zero at most nodes, and zero times that value is NaN."""
    case = typed_edges(2, 90, 400, 3, 5, message, reduce)
    tensors = {name: leaf.detach() for name, leaf in case.leaves.items()} | {
        "incoming": torch.randn(2, 90, 5)
    }
    tensors["x"][:, 4:] = 0
    tensors["incoming"][:, 8:] = 0
    if spoiled:
        tensors[spoiled].view(-1)[7] = value
    for frozen in ({}, {"x": tensors["x"]}, {name: tensors[name] for name in ("relation", "edge_weight")}):
        call = case.with_arguments(**frozen), tensors["incoming"]
        expected = vrkernels.use_backend("reference")(gradients)(*call)
        torch.testing.assert_close(gradients(*call), expected, equal_nan=True)


@each_reduction
@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_backends_agree_on_a_state_that_is_not_finite(fused_backend, reduce, value):
    case = typed_edges(2, 6, 20, 2, 2, "add", reduce).to(fused_backend.device)
    case.arguments["x"].detach()[0, case.arguments["graph"].edge_index[0, 0], 0] = value
    found = run(case)
    torch.testing.assert_close(found, on_reference(case), equal_nan=True)
    assert found["output 0"][1].isfinite().all()
    assert found["output 0"][0].isnan().any() or not math.isnan(value)


def test_a_nan_shows_from_any_piece_of_a_hub(native):
    sources = torch.arange(9000)
    graph = vrkernels.RelationGraph(torch.stack([sources, sources * 0]), sources * 0, 9000, 1)
    x = torch.randn(4, 9000)
    x[0, 0] = x[1, 4500] = x[2, -1] = math.nan
    for reduce in REDUCTIONS:
        out = vrkernels.propagate_relations(x, torch.ones(1, 1), graph, reduce=reduce)
        assert out[:, 0].isnan().tolist() == [True, True, True, False]


@each_reduction
def test_no_tensor_of_edges_times_features_exists(native, reduce):
    B, E, d = 4, 50_000, 64
    case = typed_edges(B, 200, E, 30, d, reduce=reduce)
    assert measure.peak_bytes(lambda: run(case), torch.device("cpu")) < B * E * d * 4 / 10


def test_the_flop_counter_counts_no_products_as_on_the_reference(backend):
    with FlopCounterMode(display=False) as counter:
        run(cases.SMALL["propagate_relations"]().to(backend.device))
    assert counter.get_total_flops() == 0


def test_the_backend_is_explained(native):
    arguments = cases.TYPICAL["propagate_relations"]().arguments
    with vrkernels.use_backend("auto"):
        choice = vrkernels.explain_backend("propagate_relations", **arguments)
    assert (choice.backend, choice.sizes) == ("cpu", {"edges": 30, "features": 15, "row_work": 37})
    with vrkernels.use_backend("auto"):
        choice = vrkernels.explain_backend("propagate_relations", **typed_edges(1, 90, 30, 2).arguments)
    assert choice.backend == "reference"


@pytest.mark.compiles
@pytest.mark.slow
@pytest.mark.parametrize("prepares", [False, True], ids=["a prepared graph", "prepared inside"])
def test_inductor_compiles_once_for_graphs_of_any_size(prepares):
    def step(x, relation, graph, edge_weight, **options):
        if prepares:
            graph = vrkernels.RelationGraph(graph.edge_index, graph.edge_type, x.shape[1], relation.shape[1])
        return vrkernels.propagate_relations(x * 2, relation, graph, edge_weight=edge_weight, **options)

    torch.compiler.reset()
    compiled = torch.compile(step, fullgraph=True, dynamic=True)
    for sizes, stance in (((4, 9, 30, 5, 7), "default"), ((6, 12, 41, 8, 10), "fail_on_recompile")):
        case = typed_edges(*sizes, reduce="max").to("cuda" if torch.cuda.is_available() else "cpu")
        with torch.compiler.set_stance(stance):
            found = results(compiled, case)
        torch.testing.assert_close(found, results(step, case))
