"""The CPU kernels around `graph_attention`: the nodes' projections, and the features of self-loops."""

import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import vrkernels
from vrkernels.bench.accuracy import error_shares, results
from vrkernels.bench.cases import Case, leaf
from vrkernels.ops import project_nodes as projections
from vrkernels.ops.loop_features import loop_features, reference
from vrkernels.ops.project_nodes import cpu


def bags(rows, inputs, density=0.02):
    return torch.randn(rows, inputs) * (torch.rand(rows, inputs) < density)


def project(function, x, weight, bias, second=None):
    layers = [(weight, bias)] + ([] if second is None else [(second, None)])
    return torch.cat(list(function(x, layers)), 1)


OURS = partial(project, projections.project_nodes)
PLAIN = partial(project, lambda x, layers: [F.linear(x, *layer) for layer in layers])


def assert_as_accurate(ours, plain, case):
    exact = results(plain, case.to(dtype=torch.float64))
    assert max(error_shares(results(ours, case), results(plain, case), exact).values()) <= 1


@pytest.fixture
def kernels_run(monkeypatch):
    names = []
    run_cpu = cpu.run_cpu
    monkeypatch.setattr(cpu, "run_cpu", lambda name, **args: (names.append(name), run_cpu(name, **args)))
    return names


def test_any_projections(each_cpu, kernels_run):
    @given(st.integers(256, 300), st.integers(256, 600), st.integers(1, 70), *[st.booleans()] * 3)
    def check(rows, inputs, outputs, is_bags, biased, twice):
        arguments = {
            "x": bags(rows, inputs) if is_bags else leaf(rows, inputs),
            "weight": leaf(outputs, inputs),
            "bias": leaf(outputs) if biased else None,
            "second": leaf(outputs + 1, inputs) if twice else None,
        }
        kernels_run.clear()
        assert_as_accurate(OURS, PLAIN, Case("project_nodes", arguments))
        kind = "bag_linear" if is_bags else "dense"
        assert set(kernels_run) == {f"{kind}_forward", f"{kind}_backward"}

    check()


def test_rows_that_the_sample_misses_may_be_full(native, kernels_run):
    x = torch.randn(4800, 260)
    x[::150] = 0
    assert_as_accurate(OURS, PLAIN, Case("project_nodes", {"x": x, "weight": leaf(5, 260), "bias": None}))
    assert set(kernels_run) == {"bag_linear_forward", "bag_linear_backward"}


@pytest.mark.parametrize("place", ["x", "weight", "grad"])
@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_skipping_zeros_hides_no_nan(each_cpu, place, value):
    tensors = {"x": bags(256, 300), "weight": torch.randn(4, 300), "grad": torch.randn(256, 4)}
    tensors[place][1, 2] = value
    weight = tensors["weight"].requires_grad_()
    ours, plain = (function(tensors["x"], weight, None) for function in (OURS, PLAIN))
    torch.testing.assert_close(ours, plain, equal_nan=True)
    grads = [torch.autograd.grad(out, weight, tensors["grad"]) for out in (ours, plain)]
    torch.testing.assert_close(*grads, equal_nan=True)


def test_an_unused_projection_adds_nothing_to_the_gradient(native):
    x, weights = leaf(9, 7), (leaf(3, 7), leaf(4, 7))
    _, second = projections.project_nodes(x, [(weight, None) for weight in weights])
    torch.testing.assert_close(torch.autograd.grad(second.sum(), x)[0], weights[1].sum(0).expand(9, 7))


def test_a_layer_on_bags_of_words_equals_its_reference(native, kernels_run):
    layer = vrkernels.nn.GATv2Conv(300, 4, heads=2)
    x, edge_index = bags(256, 300), torch.randint(256, (2, 900))
    found = layer(x, edge_index)
    assert kernels_run == ["bag_linear_forward"] * 2
    with vrkernels.use_backend("reference"):
        torch.testing.assert_close(found, layer(x, edge_index))


def test_any_loop_features(each_cpu):
    @given(st.integers(0, 90), st.integers(1, 40), st.integers(0, 12), st.sampled_from(["sum", "mean"]))
    def check(edges, width, loops, reduction):
        edge_index = torch.randint(-1, 12, (2, edges), dtype=torch.int32)
        options = {"edge_index": edge_index, "loops": loops, "reduction": reduction}
        case = Case("loop_features", {"features": leaf(edges, width), **options})
        assert "vrkernels" in loop_features(**case.arguments).grad_fn.name()
        assert_as_accurate(loop_features, reference.loop_features, case)

    check()
