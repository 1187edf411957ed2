"""All backends agree with the definitions at the ends of float32's range."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import vrkernels
from tests.support import cases
from tests.support.checks import assert_accurate, poisoned, run
from tests.support.extremes import EXTREMES, LOWEST, assert_agrees
from vrkernels.bench.measure import peak_bytes


@pytest.mark.parametrize(("operator", "kind"), [(op, kind) for op in EXTREMES for kind in EXTREMES[op]])
def test_each_extreme(backend, operator, kind):
    assert_agrees(EXTREMES[operator][kind](cases.TYPICAL[operator]()), backend)


@pytest.mark.parametrize("operator", EXTREMES)
def test_any_shape_at_any_extreme(backend, operator):
    @settings(max_examples=settings().max_examples // (5 if backend.interpreted else 1))
    @given(cases.ARBITRARY[operator], st.sampled_from(list(EXTREMES[operator])), st.integers(0, 2**31))
    def check(call, kind, seed):
        torch.manual_seed(seed)
        build, arguments = call
        case = EXTREMES[operator][kind](build(*arguments))
        assert_agrees(case if "start" in case.arguments else poisoned(case), backend)

    check()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_the_lowest_logits_share_mass_among_real_nodes_and_minus_infinity_sends_none(backend, dtype):
    start = torch.tensor([[1.0, 2.0, 0.0]], dtype=dtype, device=backend.device)
    logits = start.new_full((1, 1, 3, 3), torch.finfo(dtype).min)
    logits[0, 0, 1] = -torch.inf
    assert vrkernels.propagate(start, logits, mask=start > 0)[0, 1].tolist() == [0.5, 0.5, 0]


@pytest.mark.parametrize(("unit", "expected"), [(torch.inf, [0, 0, 0]), (-LOWEST, [0.5, 0.5, 0])])
def test_attention_with_a_row_of_low_scores(backend, unit, expected):
    query = torch.tensor([[[unit]]], device=backend.device)
    key = query.new_zeros(1, 3, 1)
    mask = torch.tensor([[True, True, False]], device=backend.device)
    out, weights = vrkernels.additive_attention(
        query, key, -query.new_ones(1), key + 1, mask=mask, activation="relu", return_weights=True
    )
    assert weights.flatten().tolist() == expected
    assert out.item() == sum(expected)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("name", ["gate", "value"])
def test_nan_shows_through_a_share_that_underflows_but_not_through_a_mask(backend, name, masked):
    case = cases.attention(1, 1, 2, 1, 1, activation="relu", weights=False)
    with torch.no_grad():
        case.arguments["weight"].fill_(-1)
        case.arguments["key"][0, 1] = 1000  # so its score is about -1000
        case.arguments[name][0, 1] = torch.nan
    found = run(case.with_arguments(mask=torch.tensor([[True, not masked]])).to(backend.device))
    shows = [bool(found[result].isnan().any()) for result in ("output 0", "gradient of weight")]
    assert shows == [not masked] * 2


@pytest.mark.parametrize("low", [-torch.inf, LOWEST])
@pytest.mark.parametrize(
    ("operator", "name"),
    [("conditional_relation", "bias"), ("conditional_relation", "gate_bias"), ("lowrank_gcn", "b1")],
)
def test_a_low_bias_saturates_its_unit(backend, operator, name, low):
    case = cases.SMALL[operator]()
    case.arguments[name].detach()[..., 0] = low
    assert_accurate(case, backend)


@pytest.mark.parametrize("batch", [1, 4])
def test_the_gradient_of_edge_features_is_not_kept_for_each_step(native, batch):
    case = cases.path(batch, 24, 8, ["softmax"] * 12, E=48)
    loss = vrkernels.soft_path(**case.arguments).square().sum()
    assert peak_bytes(loss.backward, loss.device) < 6 * case.arguments["edges"].nbytes
