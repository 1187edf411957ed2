"""The CRN and the GCN as a chip that multiplies bfloat16 runs them. Elsewhere the products are only slow."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

import vrkernels
from tests.support import cases
from tests.support.checks import (
    assert_accurate,
    assert_same_bits,
    assert_same_bits_whatever_the_memory,
    poisoned,
    run,
    scaled,
    strided,
)
from vrkernels import _native
from vrkernels.backends import FallbackWarning, availability, bfloat16
from vrkernels.bench.accuracy import results
from vrkernels.bench.cases import relation_case
from vrkernels.ops.conditional_relation import cpu_bfloat16 as relation_stages

from .test_integration import RecordedCalls
from .test_threads import BUSY, threads

OPERATORS = ("conditional_relation", "lowrank_gcn")
CALLS = {
    "in-place": lambda: relation_case(3, 2, 5, 1, 37, 1),
    "joined-gated": lambda: relation_case(3, 2, 5, 1, 37, 1, gated=True, C=2),
    "joined-multiplicative": lambda: relation_case(3, 2, 5, 1, 37, 1, form="multiplicative"),
    "shared-gated": lambda: relation_case(3, 2, 5, 1, 37, 2, gated=True, shared=True),
    "multiplicative": lambda: relation_case(3, 2, 5, 3, 37, 2, form="multiplicative", C=2),
    "gcn-untied": cases.TYPICAL["lowrank_gcn"],
    "gcn-tied": lambda: cases.gcn(3, 70, 37, 5, 3, 0.25, masked=True),
}
each_call = pytest.mark.parametrize("name", CALLS)
some_calls = pytest.mark.parametrize("name", ["in-place", "shared-gated", "gcn-tied"])
pytestmark = pytest.mark.usefixtures("staged")


@pytest.fixture
def staged(monkeypatch):
    monkeypatch.setattr(bfloat16, "chip_multiplies", lambda: True)
    monkeypatch.setattr(bfloat16, "LEAST_WIDTH", 0)
    monkeypatch.setattr(relation_stages, "_PACKED_ELEMENTS", 12_000)  # so that few sizes take several turns


def narrow(name):
    return CALLS[name]().to(dtype=torch.bfloat16)


def call(case):
    return getattr(vrkernels, case.operator)(**case.arguments)


def under_autocast(operator):
    return torch.autocast("cpu", torch.bfloat16)(getattr(vrkernels, operator))


def module_of(case):
    with RecordedCalls() as recorded:
        call(case)
    return recorded.calls[-1][1][-2]


@some_calls
def test_only_wide_bfloat16_calls_on_such_a_chip_take_the_stages(native, name, monkeypatch):
    monkeypatch.setattr(bfloat16, "LEAST_WIDTH", 37)
    assert module_of(narrow(name)) == "cpu_bfloat16"
    assert module_of(CALLS[name]()) == module_of(CALLS[name]().to(dtype=torch.float16)) == "cpu"
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        assert module_of(narrow(name)) == "cpu"
    for attribute, value in (("LEAST_WIDTH", 38), ("chip_multiplies", lambda: False)):
        with monkeypatch.context() as patch:
            patch.setattr(bfloat16, attribute, value)
            assert module_of(narrow(name)) == "cpu"


@each_call
@pytest.mark.parametrize("factor", [0.1, 1, 100])
def test_accuracy(each_cpu, name, factor):
    assert_accurate(scaled(CALLS[name](), factor), each_cpu, torch.bfloat16, poisoned)


@pytest.mark.parametrize("name", [name for name in cases.EMPTY if name.startswith(("relation-", "gcn-"))])
def test_empty_axes(native, name):
    assert_accurate(cases.EMPTY[name](), native, torch.bfloat16)


@pytest.mark.parametrize("operator", OPERATORS)
def test_any_shape_stride_and_mask(each_cpu, operator):
    @given(cases.ARBITRARY[operator], st.integers(0, 2**31))
    def check(drawn, seed):
        torch.manual_seed(seed)
        build, arguments = drawn
        assert_accurate(build(*arguments), each_cpu, torch.bfloat16, lambda case: strided(poisoned(case)))

    check()


@pytest.mark.parametrize("low", [-8, -torch.inf])
@pytest.mark.parametrize(
    ("name", "bias"), [("shared-gated", "bias"), ("in-place", "bias"), ("gcn-tied", "b1")]
)
def test_saturated_units_keep_their_small_gradients(native, name, bias, low):
    case = CALLS[name]()
    case.arguments[bias].detach().fill_(low)
    assert_accurate(case, native, torch.bfloat16)


@pytest.mark.parametrize("name", ["relation", "long-folded-relation", "gcn"])
def test_threads_are_right_and_repeat_exactly(native, name):
    case = BUSY[name]().to(dtype=torch.bfloat16)
    with threads(3):
        assert_accurate(case, native, torch.bfloat16)
        assert_same_bits(run(case), run(case))


@each_call
def test_same_bits_whatever_the_strides_padding_and_stale_memory(each_cpu, name):
    assert_same_bits_whatever_the_memory(narrow(name))


@each_call
def test_backward_changes_nothing_that_it_is_given(native, name):
    case = narrow(name)
    out = call(case)
    given = case.leaves | {"out": out, "incoming": torch.randn_like(out)}
    before = {key: value.detach().clone() for key, value in given.items()}
    first, second = (
        dict(
            enumerate(torch.autograd.grad(out, [*case.leaves.values()], given["incoming"], retain_graph=True))
        )
        for _ in range(2)
    )
    assert_same_bits(given, before)
    assert_same_bits(first, second)


@each_call
def test_inference_and_lone_gradients_give_the_bits_of_training(native, name):
    case = narrow(name)
    expected = run(case)
    with torch.inference_mode():
        assert torch.equal(call(case), expected["output 0"])
    for wanted in case.leaves:
        found = run(case.with_arguments(**{k: v.detach() for k, v in case.leaves.items() if k != wanted}))
        assert_same_bits(found, {key: expected[key] for key in found})


def test_padding_gets_no_gradient_and_gives_zeros(each_cpu):
    case = poisoned(narrow("gcn-tied"))
    found = run(case)
    padding = ~case.arguments["mask"]
    assert padding.any()
    assert not any(found[key][padding].any() for key in ("output 0", "gradient of x", "gradient of factor"))


@pytest.mark.parametrize(
    ("name", "argument"),
    [(name, argument) for name in ("in-place", "shared-gated") for argument in ("x", "cond")]
    + [("gcn-tied", "x"), ("gcn-tied", "factor")],
)
def test_nan_in_real_data_shows_in_that_sample_alone(each_cpu, name, argument):
    case = narrow(name)
    case = case.with_arguments(mask=None) if "mask" in case.arguments else case
    case.arguments[argument].detach().view(torch.int16).view(-1)[0] = 0x7FFF  # the NaN nearest to a carry
    assert call(case).isnan().flatten(1).any(1).tolist() == [True, False, False]


@each_call
def test_autocast_equals_casting_by_hand(each_cpu, name):
    case = CALLS[name]()
    found, expected = results(under_autocast(case.operator), case), run(case.to(dtype=torch.bfloat16))
    for key, value in found.items():
        assert value.dtype == (torch.bfloat16 if key.startswith("output") else torch.float32)
        torch.testing.assert_close(value.bfloat16(), expected[key])


def test_autocast_makes_no_copy_of_a_relations_weights(native):
    case = CALLS["shared-gated"]()
    with RecordedCalls() as recorded:
        under_autocast(case.operator)(**case.arguments)
    passed = [each.data_ptr() for each in recorded.calls[-1][1] if isinstance(each, torch.Tensor)]
    assert {case.arguments[name].data_ptr() for name in ("weight", "gate_weight")} <= set(passed)


@pytest.mark.parametrize("name", ["in-place", "joined-gated", "gcn-tied"])
def test_the_reference_stands_in_under_autocast(native, name, monkeypatch):
    case = CALLS[name]()
    with vrkernels.use_backend("reference"):
        expected = results(under_autocast(case.operator), case)
    monkeypatch.setitem(_native.instruction_sets, _native.instruction_set(), None)
    monkeypatch.setattr(availability, "_reported_causes", set())
    try:
        with vrkernels.use_backend("auto"), pytest.warns(FallbackWarning):
            torch.testing.assert_close(results(under_autocast(case.operator), case), expected)
    finally:
        availability.FAILED.clear()


@some_calls
def test_opcheck(native, name):
    with RecordedCalls() as recorded:
        call(narrow(name))
    operator, arguments = recorded.calls[-1]
    fresh = [a.detach().requires_grad_(a.is_floating_point()) if torch.is_tensor(a) else a for a in arguments]
    torch.library.opcheck(operator, tuple(fresh))


@some_calls
@pytest.mark.parametrize("dynamic", [False, True])
def test_full_graph_tracing_under_autocast(native, name, dynamic):
    case = CALLS[name]()
    eager = under_autocast(case.operator)
    torch.compiler.reset()
    traced = torch.compile(
        getattr(vrkernels, case.operator), fullgraph=True, backend="aot_eager", dynamic=dynamic
    )
    assert_same_bits(results(torch.autocast("cpu", torch.bfloat16)(traced), case), results(eager, case))


@some_calls
def test_the_flop_counter_counts_as_in_float32(native, name):
    counts = []
    for case in (narrow(name), CALLS[name]()):
        with FlopCounterMode(display=False) as counter:
            call(case).sum().backward()
        counts.append(counter.get_total_flops())
    assert counts[0] == counts[1] > 0
