"""The GAT benchmark compares like with like."""

import pytest
import torch

from benchmarks.suites import Bench, gat, graph_attention


@pytest.mark.slow  # importing PyTorch Geometric
@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_the_sparse_layers_and_the_decoders_agree_before_they_are_timed():
    bench = Bench(torch.device("cpu"), torch.float32, 1)
    work = graph_attention.Workload(lambda: graph_attention.molecules(2, 9), 18, 4, 2, 3, edge_dim=2)
    for step in graph_attention.training_steps(bench, work, compiles=False).values():
        step()
    for heads in (1, 2):
        assert graph_attention.decoding_steps(bench, 2, 5, 4, heads, trains=True).keys() == {"ours", "eager"}


def test_the_break_even_density_lies_between_the_last_loss_and_the_next_win():
    assert gat.break_even({0.1: 9.0, 0.01: 2.0, 0.0001: 0.5}) == pytest.approx(0.001)
    assert gat.break_even({0.1: 9.0, 0.01: 2.0}) is None
    assert gat.break_even({0.1: 0.9, 0.01: 0.5}) is None


@pytest.mark.slow  # importing PyTorch Geometric
@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_all_layers_agree_and_train(monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda layer, **_: layer)
    steps = gat.training_steps(Bench(torch.device("cpu"), torch.float32, 1), 2, 8, 0.3, dense_forms=True)
    assert steps.keys() >= {"ours", "eager", "compiled", "tuned"}
    for step in steps.values():
        step()
