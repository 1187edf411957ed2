"""Kernels split their work by the batch's size. These take the branches that small cases never reach."""

import pytest
import torch

from tests.support import cases, extremes
from tests.support.checks import assert_accurate, assert_same_bits, poisoned, run


@pytest.fixture
def triton(fused_backend):
    if fused_backend.name != "triton":
        pytest.skip("concerns the Triton kernels")
    return fused_backend


def test_a_large_graph_is_summed_in_chunks(triton, monkeypatch):
    monkeypatch.setattr("vrkernels.ops.lowrank_gcn.triton._NODES_PER_CHUNK", 16)
    assert_accurate(cases.gcn(2, 37, 9, 2, 2, 0.25, masked=True, tied=False), triton)


def test_a_program_of_the_pairwise_backward_takes_several_tiles_of_sources(triton, monkeypatch):
    monkeypatch.setattr("vrkernels.ops.pairwise.triton._MOST_GROUPS", 2)
    assert_accurate(cases.attention(1, 35, 3, 9, 4, masked=True), triton)
    assert_accurate(cases.attention(1, 35, 1, 9, 4), triton)


def test_many_edge_features_are_dealt_to_several_programs(triton, monkeypatch):
    monkeypatch.setattr("vrkernels.ops.pairwise.triton._MOST_FEATURES", 16)
    assert_accurate(cases.path(1, 3, 9, ["sigmoid"], E=37), triton)


def test_a_program_of_the_pairwise_forward_takes_several_runs_of_targets(triton, monkeypatch):
    monkeypatch.setattr("vrkernels.ops.pairwise.triton._ENOUGH_PROGRAMS", 2)
    assert_accurate(cases.attention(1, 3, 37, 9, 4, masked=True), triton)
    assert_accurate(cases.path(1, 19, 9, ["sigmoid"], E=3, sparse=True), triton)


@pytest.mark.parametrize("largest", [0.01, 0.49, 0.51, 15.9, 16.1, 60])
def test_a_tanh_is_right_on_both_sides_of_being_factored(triton, largest):
    """Each key all but cancels a query, and some keys are too large for an exponential."""
    case = cases.attention(1, 5, 8, 24, 4)
    query = case.arguments["query"].detach()
    query = query * largest / query.abs().max()
    cancelling = torch.randn(1, 5, 24) * min(largest, 1) - query
    key = torch.cat([cancelling, 100 * largest * torch.randn(1, 3, 24)], 1)
    assert_accurate(case.with_arguments(query=query.requires_grad_(), key=key.requires_grad_()), triton)


@pytest.mark.parametrize(
    "build",
    [
        lambda: cases.path(2, 7, 9, ["sigmoid"], masked=True),
        lambda: cases.attention(2, 5, 7, 9, 4, density=0.5),
    ],
)
def test_huge_padding_does_not_decide_whether_a_tanh_is_factored(triton, build):
    case = build().to(triton.device)
    assert_same_bits(run(poisoned(case).map_tensors(lambda x: x.nan_to_num(1e6))), run(case))


@pytest.fixture
def stepwise(triton, monkeypatch):
    """Every graph takes the kernels for large ones."""
    monkeypatch.setattr("vrkernels.ops.propagate.triton._WHOLE_SIDES", ())
    return triton


@pytest.mark.parametrize("norms", [(), cases.NORMS, cases.NORMS[1:]], ids=str)
def test_a_launch_for_each_step(stepwise, norms):
    assert_accurate(cases.walk(3, 7, norms, masked=True, sparse=True), stepwise, transform=poisoned)
    assert_accurate(cases.path(2, 5, 4, norms, masked=True), stepwise, transform=poisoned)


@pytest.mark.parametrize("extreme", extremes.EXTREMES["propagate"])
def test_a_launch_for_each_step_at_the_extremes(stepwise, extreme):
    extremes.assert_agrees(extremes.EXTREMES["propagate"][extreme](cases.TYPICAL["propagate"]()), stepwise)


def test_a_launch_for_each_step_with_certain_edges(stepwise):
    """A factor of a noisy-or is then exactly zero."""
    logits = torch.randn(1, 1, 3, 3)
    logits[..., 0, :2] = logits[..., 1, 0] = 200
    leaves = {"start": torch.tensor([[1.0, 1.0, 0.5]]).requires_grad_(), "logits": logits.requires_grad_()}
    assert_accurate(cases.Case("propagate", {**leaves, "norm": "noisy_or"}), stepwise)
