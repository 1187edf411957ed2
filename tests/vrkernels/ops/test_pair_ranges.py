"""The CPU's pairwise kernel changes its arithmetic with the range of the values, and with edge features."""

import math

import pytest
import torch

import vrkernels
from tests.support import cases
from tests.support.checks import assert_accurate


def with_values(case, **values):
    return case.with_arguments(**{name: value.requires_grad_() for name, value in values.items()})


@pytest.mark.parametrize("weight_scale", [1e-20, 1.0, 1e15])
@pytest.mark.parametrize(
    ("top_a", "top_b"), [(8.5, 8.5), (8.6, 8.5), (10.5, 10.5), (20.9, 0.1), (0.1, 20.9), (11, 11)]
)
def test_a_tanh_is_right_at_the_ends_of_each_range(each_cpu, top_a, top_b, weight_scale):
    """A row has one value in all its units, so that the fractions that share a division are all extreme."""
    case = cases.scores(2, 5, 70, 200)
    a = torch.tensor([-1, -0.5, 0, 0.5, 1]) * top_a
    b = torch.linspace(-1, 1, 70) * top_b
    rows = {name: row[:, None].repeat(2, 1, 200) for name, row in (("a", a), ("b", b))}
    assert_accurate(with_values(case, **rows, weight=torch.rand(200) * weight_scale), each_cpu)


def test_zero_weights_give_zero_scores(each_cpu):
    assert not vrkernels.pair_scores(torch.randn(2, 3, 40), torch.randn(2, 4, 40), torch.zeros(40)).any()


@pytest.mark.parametrize("activation", ["tanh", "relu", "leaky_relu"])
@pytest.mark.parametrize("targets", [1, 2, 3, 5, 45])
def test_groups_and_blocks_of_pairs_may_end_anywhere_in_a_row(each_cpu, targets, activation):
    assert_accurate(cases.scores(2, 7, targets, 150, E=5, activation=activation), each_cpu)


@pytest.mark.parametrize("units", [1, 9, 33])
def test_an_infinite_edge_feature_saturates_a_tanh(each_cpu, units):
    nodes, weight = torch.randn(1, 3, units), torch.rand(units)
    edges = torch.full((1, 3, 3, 1), math.inf)
    found = vrkernels.pair_scores(nodes, nodes, weight, edges=edges, edge_weight=torch.ones(units, 1))
    torch.testing.assert_close(found, weight.sum().expand(1, 3, 3))
