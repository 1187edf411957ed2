"""`nn.AdditiveAttention` one step at a time, for beams, and compiled for any size."""

import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

import vrkernels
from vrkernels.bench import measure
from vrkernels.nn import AdditiveAttention


def results(module, query, key, value, mask, repeats=None):
    """With `repeats`, whatever has a batch of 1 is first repeated."""
    leaves = [x.to(module.weight.dtype).requires_grad_() for x in (query.clone(), key.clone(), value.clone())]
    given = [x.expand(repeats, *x.shape[1:]) if repeats else x for x in (*leaves, mask)]
    out, weights = module(*given[:3], mask=given[3])
    return (
        out,
        weights,
        torch.autograd.grad(out.sin().sum() + weights.square().sum(), [*leaves, *module.parameters()]),
    )


def test_steps_and_beams_equal_the_reference_on_repeated_keys(fused_backend):
    if fused_backend.name != "cpu":
        pytest.skip("only the CPU has a kernel for one step")
    sizes = st.tuples(st.integers(1, 6), st.sampled_from([1, 1, 3]), st.integers(0, 19), st.integers(1, 3))
    activations = st.sampled_from(["tanh", "relu", "leaky_relu"])

    @settings(max_examples=4 * settings().max_examples)
    @given(sizes, st.integers(1, 21), activations, st.tuples(*[st.booleans()] * 4), st.integers(0, 2**31))
    def check(sizes, width, activation, flags, seed):
        torch.manual_seed(seed)
        B, N, S, heads = sizes
        keys, values, masks = (1 if is_shared else B for is_shared in flags[:3])
        module = AdditiveAttention(5, key_dim=4, hidden=width, heads=heads, activation=activation)
        mask = torch.rand((masks, N, S) if flags[3] else (masks, S)) < 0.7
        query, key, value = (
            torch.randn(B, N, 5),
            torch.randn(keys, S, 4),
            torch.randn(values, S, heads * width),
        )
        unused = ~mask.flatten(0, -2).any(0)
        key[:, unused] = value[:, unused] = torch.nan
        found = results(module, query, key, value, mask)
        with torch.no_grad():
            assert_close(module(query, key, value, mask=mask), found[:2])
        with vrkernels.use_backend("reference"):
            expected = results(copy.deepcopy(module).double(), query, key, value, mask, repeats=B)
        assert_close(found, expected, check_dtype=False, rtol=1e-4, atol=1e-4)

    check()


@pytest.mark.parametrize("heads", [1, 2])
def test_the_step_is_a_sound_operator_and_equals_its_reference(native, heads):
    from vrkernels.ops.attention_step import Inputs

    shapes = (3, 1, 7), (6, 7), (1, 5, 6), (heads, 6 // heads), (1, 5, 4)
    tensors = [torch.randn(shape, requires_grad=True) for shape in shapes]
    inputs = Inputs(*tensors, torch.rand(3, 5) < 0.7, False, 0.0)
    step = torch.ops.vrkernels.attention_step.default
    torch.library.opcheck(step, (*inputs, "cpu", True))
    assert_close(step(*inputs, "cpu", True)[:2], inputs.on_reference())


@pytest.mark.parametrize("dropout", [0.0, 0.5])  # the step's own kernel, and the general ones
@pytest.mark.parametrize("batch_of_keys", [1, 3])
def test_a_decoder_keeps_its_keys_and_values_once(native, dropout, batch_of_keys):
    module = AdditiveAttention(128, heads=2, dropout=dropout)
    key = torch.randn(batch_of_keys, 200, 128, requires_grad=True)

    def decode():
        projected = module.project_key(key)
        steps = [module(torch.randn(3, 1, 128), key, projected_key=projected)[0] for _ in range(10)]
        return torch.cat(steps)

    assert measure.saved_bytes(decode, [key, *module.parameters()]) < 2 * key.nbytes


def inputs_of_attention(B, N, S):
    return torch.randn(B, N, 128), torch.randn(B, S, 128)


COMPILED = {
    "attention": (lambda: AdditiveAttention(128, heads=2), inputs_of_attention),
    "gat": (
        lambda: vrkernels.nn.DenseGATv2(128, 64, 2),
        lambda B, N, _: (torch.randn(B, N, 128), torch.ones(N, N)),
    ),
    "log unit": (
        lambda: vrkernels.nn.LOGUnit(128, 1, layers=1),
        lambda B, N, S: (torch.randn(B, S, 128), torch.randn(B, 128), torch.randn(B, N, 128)),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", COMPILED)
def test_small_and_large_products_share_one_compiled_graph(name, monkeypatch):
    monkeypatch.setattr(
        vrkernels._native, "features", vrkernels._native.features | {"amd"}
    )  # it has the rules
    build, inputs_of = COMPILED[name]
    module = build().eval()
    torch.compiler.reset()
    compiled = torch.compile(module, fullgraph=True, dynamic=True, backend="eager")
    compiled(*inputs_of(3, 5, 7))
    for sizes in ((4, 100, 6), (4, 6, 100), (260, 13, 9)):
        inputs = inputs_of(*sizes)
        with torch.compiler.set_stance("fail_on_recompile"):
            assert_close(compiled(*inputs), module(*inputs), rtol=1e-4, atol=1e-4)
