"""The fused operators under PyTorch's tools, where they must behave as the reference does."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import vrkernels
from vrkernels.bench import forms
from vrkernels.bench.cases import gcn_case, leaf
from vrkernels.bench.custom import operator_case
from vrkernels.ops.dense import dense
from vrkernels.ops.modulated import modulated

REENTRANT = partial(checkpoint, use_reentrant=True)
HOOKED = partial(checkpoint, use_reentrant=False)
WRAPPERS = {
    "reentrant": REENTRANT,
    "hooked": HOOKED,
    "hooked twice": lambda function, x: HOOKED(lambda y: HOOKED(function, y * 1).sin().asin(), x),
    "hooked in reentrant": lambda function, x: REENTRANT(partial(HOOKED, function), x),
    "reentrant in hooked": lambda function, x: HOOKED(lambda y: REENTRANT(function, y.exp().log()), x),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize(
    ("first", "later"), [("reference", "auto"), ("auto", "reference"), ("reference", None)]
)
@pytest.mark.parametrize("inner", [None, "cpu"])
def test_a_checkpoint_repeats_forward_on_its_backend(native, wrapper, first, later, inner):
    """With no `later` request, backward runs in another thread, as on a GPU."""
    arguments = gcn_case(2, 12, 32, 1, 2, dropout_p=0.5).arguments
    x = (arguments.pop("x").detach().abs() + 0.1).requires_grad_()

    def layers(y):
        if inner:
            with vrkernels.use_backend(inner):
                y = vrkernels.lowrank_gcn(y, **arguments)
        return vrkernels.lowrank_gcn(y, **arguments).tanh() / 2

    def gradient(call):
        torch.manual_seed(0)
        x.grad = None
        with vrkernels.use_backend(first):
            loss = call(layers, x).sum()
        if later:
            vrkernels.use_backend(later)(loss.backward)()
        else:
            with ThreadPoolExecutor() as pool:
                pool.submit(loss.backward).result()
        return x.grad

    torch.testing.assert_close(gradient(WRAPPERS[wrapper]), gradient(lambda function, y: function(y)))


@pytest.mark.parametrize("wrapper", [REENTRANT, HOOKED])
@pytest.mark.parametrize(("first", "later"), [("reference", "auto"), ("auto", "reference")])
def test_a_compiled_function_in_a_checkpoint_is_repeated_on_its_backend(native, wrapper, first, later):
    arguments = gcn_case(2, 12, 32, 1, 2, dropout_p=0.5).arguments
    x = arguments.pop("x")
    torch.compiler.reset()
    layer = torch.compile(
        lambda y: vrkernels.lowrank_gcn(y, **arguments), fullgraph=True, backend="aot_eager"
    )

    def gradient(call):
        torch.manual_seed(0)
        x.grad = None
        with vrkernels.use_backend(first):
            loss = call(layer, x).sum()
        vrkernels.use_backend(later)(loss.backward)()
        return x.grad

    torch.testing.assert_close(gradient(wrapper), gradient(lambda function, y: function(y)))


def flops(call):
    """Of forward, and of both passes."""
    with FlopCounterMode(display=False) as counter:
        out = call()
        forward = counter.get_total_flops()
        out.sum().backward()
    return forward, counter.get_total_flops()


SHAPES = {
    "conditional_relation": {"B": 3, "clips": 2, "n": 5, "K": 2, "d": 6, "e": 7, "t": 2, "C": 2}
    | {"gated": True, "shared": True, "form": "multiplicative"},
    "lowrank_gcn": {"B": 3, "N": 5, "d": 6, "r": 2, "layers": 2},
    "additive_attention": {"B": 3, "H": 2, "N": 5, "S": 4, "h": 6, "d": 7},
    "soft_path": {"B": 3, "N": 5, "T": 3, "h": 6, "E": 4},
    "propagate": {"B": 3, "N": 5, "T": 3},
    "word_walk": {"B": 3, "S": 4, "N": 5, "R": 2},
}


@pytest.mark.parametrize("operator", SHAPES)
def test_the_flop_counter_counts_the_references_products(native, operator):
    call = partial(forms.ours(operator), **operator_case(operator, SHAPES[operator]).arguments)
    forward, both = flops(call)
    with vrkernels.use_backend("reference"):
        assert forward == flops(call)[0] > 0
    assert both == 3 * forward


def test_the_flop_counter_counts_the_layers_inside_modules(native):
    x, weight = leaf(2, 12, 4), leaf(5, 8)
    for call in (lambda: dense(x, weight[:, :4]), lambda: modulated(x, (leaf(2, 4),), weight, leaf(5))):
        assert flops(call) == vrkernels.use_backend("reference")(flops)(call)


@pytest.mark.parametrize(
    "operator", ["additive_attention", "lowrank_gcn", "propagate", "soft_path", "word_walk"]
)
def test_a_mask_may_change_between_forward_and_backward(native, operator):
    case = operator_case(operator, SHAPES[operator] | {"masked": True})
    out = forms.ours(operator)(**case.arguments)
    loss = (out[0] if isinstance(out, tuple) else out).square().sum()
    expected = torch.autograd.grad(loss, list(case.leaves.values()), retain_graph=True)
    masks = [tensor for tensor in case.tensors.values() if tensor.dtype == torch.bool]
    assert masks
    for mask in masks:
        mask.logical_not_()
    torch.testing.assert_close(
        torch.autograd.grad(loss, list(case.leaves.values())), expected, rtol=0, atol=0
    )
