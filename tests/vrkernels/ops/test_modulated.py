"""The dense layer on rows and their products with conditions."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import vrkernels
from tests.support.checks import strided
from vrkernels import _native
from vrkernels.bench.accuracy import error_shares, results
from vrkernels.bench.cases import Case, leaf
from vrkernels.ops import modulated

SIDES = st.integers(1, 300)


def plain(x, cond, weight, bias):
    products = [x * each[..., None, :] for each in cond.unbind(-2)]
    return F.linear(torch.cat([x.expand_as(products[0]), *products], -1), weight, bias)


def ours(x, cond, weight, bias):
    return modulated.modulated(x, cond.unbind(-2), weight, bias)


def layer(lead, cond_lead, rows, d, e, C):
    tensors = {"x": leaf(*lead, rows, d), "cond": leaf(*cond_lead, C, d), "weight": leaf(e, (1 + C) * d)}
    return Case("modulated", tensors | {"bias": leaf(e)})


def assert_accurate(case, function=ours):
    exact = results(plain, case.to(dtype=torch.float64))
    assert max(error_shares(results(function, strided(case)), results(plain, case), exact).values()) <= 1


def is_fused(case):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        ours(**case.arguments)
    return "vrkernels_modulated" in {event.name for event in profile.events()}


@pytest.mark.parametrize("isa", _native.instruction_sets)
def test_any_shape(isa, monkeypatch):
    monkeypatch.setenv("VRKERNELS_ISA", isa)
    monkeypatch.setattr(modulated, "takes_cpu_kernel", lambda *_: True)
    frozen_inputs = st.sampled_from(["x", "cond", "weight", "bias"])

    @given(st.integers(1, 4), st.integers(12, 150), SIDES, SIDES, st.integers(1, 3), frozen_inputs)
    def check(B, rows, d, e, C, frozen):
        case = layer((B,), (B,), rows, d, e, C)
        case.arguments[frozen].requires_grad_(False)
        assert_accurate(case)

    check()


def test_rows_that_meet_several_conditions_are_not_folded(native):
    alike = layer((4, 1), (4, 1), 64, 128, 128, 1)
    broadcast = layer((4, 1), (4, 3), 64, 128, 128, 1)
    assert is_fused(alike)
    assert not is_fused(broadcast)
    assert_accurate(alike)
    assert_accurate(broadcast)
    with vrkernels.use_backend("reference"):
        assert not is_fused(alike)


def test_a_nan_stays_in_its_sample(native):
    case = layer((4,), (4,), 65, 130, 130, 1).map_tensors(torch.clone)
    with torch.no_grad():
        case.arguments["cond"][1, 0, 5] = torch.nan
    assert ours(**case.arguments).isnan().flatten(1).any(1).tolist() == [False, True, False, False]


def test_it_compiles_into_one_graph(native):
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    assert_accurate(layer((4,), (4,), 64, 128, 128, 2), compiled)
