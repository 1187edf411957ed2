"""Outputs and every gradient, on every backend, against the float64 definitions."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import cases, definitions
from tests.support.checks import DTYPES, assert_accurate, poisoned, scaled, strided
from vrkernels.bench.cases import relation_case

# The interpreter runs one program at a time. These still pass one tile of each Triton kernel on every axis.
FEWER_PROGRAMS = {
    "relation": lambda: cases.relation((3,), (3,), (1,), 17, 3, 131, 133, 2, 9, 1, "additive", True),
    "relation-stages": lambda: cases.relation((2,), (2,), (), 4, 3, 3, 150, 7, 1, 1, "additive", True),
    "relation-folded": lambda: cases.relation((2, 2), (2,), (), 3, 3, 70, 9, 1, 2, 2, "multiplicative", True),
    "path": lambda: cases.path(1, 17, 67, cases.NORMS[:1], E=18, activation="relu"),
    "sparse-attention": lambda: cases.sparse_attention(3, 3, 90, 9, 2, F=2, p=0.25, hubs=0.7),
    "sparse-attention-wide": lambda: cases.sparse_attention(5, 5, 9, 1, 67, F=17, loops=False),
    "gcn-high-rank": lambda: cases.gcn(2, 9, 24, 9, 2, tied=False),
}


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("operator", cases.TYPICAL)
def test_each_dtype(backend, operator, dtype):
    assert_accurate(cases.TYPICAL[operator](), backend, dtype)


@pytest.mark.parametrize("name", cases.ATTENTION)
def test_each_option_of_attention(backend, name):
    assert_accurate(cases.ATTENTION[name](), backend, transform=poisoned)


@pytest.mark.parametrize("dtype", DTYPES[1:], ids=str)
def test_graph_attention_in_16_bits(backend, dtype):
    assert_accurate(cases.ATTENTION["graph"](), backend, dtype, transform=poisoned)


@pytest.mark.parametrize("dtype", DTYPES[:2], ids=str)
@pytest.mark.parametrize("factor", [0.1, 100])
@pytest.mark.parametrize("operator", cases.TYPICAL)
def test_small_and_large_inputs(backend, operator, factor, dtype):
    calls = [cases.TYPICAL[operator]()]
    if operator == "conditional_relation" and dtype != torch.float32:
        # A gate on g * cond sees 10,000 times the usual, where 16-bit rounding decides which few
        # gates are unsaturated: PyTorch's own error then exceeds the gradient, and bounds nothing.
        calls = [
            relation_case(3, 2, 4, 2, 20, 2, gated=True),
            relation_case(3, 2, 4, 2, 20, 2, form="multiplicative"),
        ]
    for case in calls:
        assert_accurate(scaled(case, factor), backend, dtype)


@pytest.mark.parametrize("dtype", DTYPES[:2], ids=str)
@pytest.mark.parametrize("name", cases.LARGE)
def test_several_tiles(backend, name, dtype):
    calls = cases.LARGE | FEWER_PROGRAMS if backend.interpreted else cases.LARGE
    assert_accurate(calls[name](), backend, dtype)


@pytest.mark.parametrize("name", cases.EMPTY)
def test_empty_axes(backend, name):
    assert_accurate(cases.EMPTY[name](), backend)


@pytest.mark.parametrize("operator", cases.ARBITRARY)
def test_any_shape_stride_and_mask(backend, operator):
    @settings(max_examples=settings().max_examples // (2 if backend.interpreted else 1))
    @given(cases.ARBITRARY[operator], st.integers(0, 2**31), st.booleans())
    def check(call, seed, scattered):
        torch.manual_seed(seed)
        build, arguments = call
        layout = strided if scattered else lambda case: case
        assert_accurate(build(*arguments), backend, transform=lambda case: layout(poisoned(case)))

    check()


@pytest.mark.parametrize("operator", ["propagate", "propagate_sparse"])
def test_noisy_or_with_certain_edges(backend, operator):
    """A factor of the product is then exactly zero, and cannot be divided out."""
    start, logits = torch.tensor([1.0, 1.0, 0.5]), torch.randn(3, 3)
    logits[0, :2] = logits[1, 0] = 200
    arguments = {"start": start[None], "logits": logits[None, None]}
    if operator == "propagate_sparse":
        arguments = {"start": start, "logits": logits.view(1, 9)}
    arguments = {name: value.requires_grad_() for name, value in arguments.items()}
    if operator == "propagate_sparse":
        arguments["edge_index"] = torch.ones(3, 3).nonzero().T
    assert_accurate(cases.Case(operator, {**arguments, "norm": "noisy_or"}), backend)


def test_the_definitions_philox_gives_the_published_answer():
    """From Random123's known-answer tests."""
    found = definitions.philox(0x299F31D0_A4093822, (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344))
    assert found == (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1)
