"""The dense layer that the modules use in place of `F.linear`."""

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
from vrkernels.ops import dense

SIDES = st.integers(1, 300)


def plain(x, weight, bias):
    return F.linear(x, weight, bias)


def is_fused(out):
    return "vrkernels" in out.grad_fn.next_functions[0][0].name()


@pytest.mark.parametrize("isa", _native.instruction_sets)
def test_any_shape(isa, monkeypatch):
    monkeypatch.setenv("VRKERNELS_ISA", isa)
    monkeypatch.setattr(dense, "takes_cpu_kernel", lambda *_: True)

    @given(SIDES, SIDES, SIDES, st.booleans(), st.booleans())
    def check(rows, inputs, outputs, biased, frozen):
        arguments = {"x": leaf(2, rows, inputs).requires_grad_(not frozen), "weight": leaf(outputs, inputs)}
        case = Case("dense", arguments | {"bias": leaf(outputs) if biased else None})
        exact = results(plain, case.to(dtype=torch.float64))
        assert (
            max(error_shares(results(dense.dense, strided(case)), results(plain, case), exact).values()) <= 1
        )

    check()


def test_only_float32_products_are_fused(native):
    x, weight = leaf(4, 64, 256), leaf(256, 256)
    assert is_fused(dense.dense(x, weight))
    assert dense.dense(x[:0], weight).shape == (0, 64, 256)
    with vrkernels.use_backend("auto"):
        assert not is_fused(dense.dense(x[:1, :4], weight))
    assert not is_fused(dense.dense(x.double(), weight.double()))
    with torch.autocast("cpu"):
        assert dense.dense(x, weight).dtype == torch.bfloat16
    with vrkernels.use_backend("reference"):
        assert not is_fused(dense.dense(x, weight))


def test_it_compiles_into_one_graph(native):
    x, weight = leaf(4, 64, 256), leaf(256, 256)
    found = torch.compile(dense.dense, fullgraph=True, backend="aot_eager")(x, weight)
    torch.testing.assert_close(
        torch.autograd.grad(found.sum(), x)[0], weight.sum(0).expand_as(x), atol=1e-4, rtol=0
    )
