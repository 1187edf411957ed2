"""Kernels split their work by the batch's size. These take the branches that small cases never reach."""

import pytest

from tests.support import cases
from tests.support.checks import assert_accurate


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
