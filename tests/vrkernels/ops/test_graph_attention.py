"""What the shared tests leave out of `graph_attention`: hubs, extremes, indices and memory."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import vrkernels
from tests.support import cases
from tests.support.checks import assert_accurate, poisoned, run
from vrkernels import _native
from vrkernels.bench import measure
from vrkernels.bench.accuracy import results
from vrkernels.ops.graph_attention import grouping


@given(st.integers(1, 9), st.integers(1, 9), st.integers(0, 200), st.booleans(), st.integers(0, 2**31))
def test_counting_and_sorting_group_the_edges_alike(S, N, E, self_loops, seed):
    if _native.cpu is None:
        pytest.skip(_native.cpu_problem)
    torch.manual_seed(seed)
    edge_index = cases.edge_list(S, N, E, hubs=0.2).int()
    by_target = grouping.group_by_target(edge_index, N, min(S, N) * self_loops)
    by_source = grouping.group_by_source(by_target.edges, S, N)
    offsets, edges = map(torch.empty_like, by_target)
    _native.run_cpu("group_by_target", edge_index=edge_index, target_offsets=offsets, by_target=edges)
    assert_close((offsets, edges), tuple(by_target))
    offsets, edges = map(torch.empty_like, by_source)
    _native.run_cpu(
        "group_by_source", by_target=by_target.edges, targets=N, source_offsets=offsets, by_source=edges
    )
    assert_close((offsets, edges), tuple(by_source))


@pytest.mark.parametrize("nodes", [2, 40])  # with two, the replaced loops are a hub too
def test_hubs_that_threads_share(native, nodes):
    case = cases.sparse_attention(nodes, nodes + 1, 9000, 2, 8, F=2, p=0.25, hubs=0.4)
    assert_accurate(case, native, transform=poisoned)


@pytest.mark.parametrize("degree", [63, 64, 65, 129])
def test_rows_around_the_size_of_a_batch(native, degree):
    case = cases.sparse_attention(5, 3, 2 * degree, 2, 3, loops=False)
    case.arguments["edge_index"][1] = torch.arange(2 * degree) % 2
    assert_accurate(case, native)


def test_a_replaced_loop_gets_no_weight_and_no_gradient(backend):
    case = poisoned(cases.sparse_attention(4, 4, 30, 2, 3, F=2))
    padding = case.arguments["edges"].isnan().any(1)
    found = run(case.to(backend.device))
    assert padding.any()
    assert not found["output 1"][padding].any()
    assert not found["gradient of edges"][padding].any()
    assert all(value.isfinite().all() for value in found.values())


@pytest.mark.parametrize(
    ("value", "expected"), [(-torch.inf, 0.0), (torch.nan, torch.nan), (torch.inf, torch.nan)]
)
def test_extreme_scores_stay_in_their_node(backend, value, expected):
    source = torch.ones(2, 1, 1, device=backend.device)
    target = torch.tensor([value, 0.0], device=backend.device).view(2, 1, 1)
    edge_index = torch.tensor([[0, 1, 0, 1], [0, 0, 1, 1]], device=backend.device)
    out = vrkernels.graph_attention(source, target, source[0], edge_index)
    assert_close(out.flatten().cpu(), torch.tensor([expected, 1.0]), equal_nan=True)


@pytest.mark.parametrize(("end", "index"), [(0, 7), (0, -1), (1, 9), (1, 2**32)])
def test_each_end_is_held_to_its_own_nodes(end, index):
    case = cases.TYPICAL["graph_attention"]()
    case.arguments["edge_index"][end, 3] = index
    with pytest.raises(ValueError, match=f"edge_index holds {index}"):
        run(case)


def test_the_weights_alone_carry_gradients(fused_backend):
    case = cases.TYPICAL["graph_attention"]().to(fused_backend.device)

    def weights(**arguments):
        return vrkernels.graph_attention(**arguments)[1]

    found = results(weights, case)
    with vrkernels.use_backend("reference"):
        assert_close(found, results(weights, case))
    assert found["gradient of source"].any()


def test_no_tensor_of_edges_times_channels_exists(native):
    E, H, C = 20_000, 2, 128
    case = cases.sparse_attention(50, 50, E, H, C, F=2, weights=False)
    assert measure.peak_bytes(lambda: run(case), torch.device("cpu")) < E * H * C * 4 / 5
