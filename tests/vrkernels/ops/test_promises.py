"""What every operator promises beside accuracy."""

import pytest
import torch

import vrkernels
from tests.support import cases
from tests.support.checks import (
    assert_same_bits,
    assert_same_bits_whatever_the_memory,
    poisoned,
    run,
)
from vrkernels.bench.accuracy import results

each_operator = pytest.mark.parametrize("operator", cases.TYPICAL)
MASKED = ["lowrank_gcn", "additive_attention", "soft_path", "propagate"]


def outputs(case):
    returned = getattr(vrkernels, case.operator)(**case.arguments)
    return returned if isinstance(returned, tuple) else (returned,)


@each_operator
def test_inputs_and_incoming_gradients_stay_unchanged(backend, operator):
    case = cases.TYPICAL[operator]().to(backend.device)
    tensors = {k: v for k, v in case.arguments.items() if isinstance(v, torch.Tensor)}
    before = {name: value.detach().clone() for name, value in tensors.items()}
    outs = outputs(case)
    incoming = [torch.randn_like(out) for out in outs]
    tensors |= dict(enumerate([*incoming, *outs]))
    before |= {i: value.detach().clone() for i, value in enumerate([*incoming, *outs])}
    first, second = (
        torch.autograd.grad(outs, list(case.leaves.values()), incoming, retain_graph=True) for _ in range(2)
    )
    assert_same_bits(tensors, before)
    torch.testing.assert_close(first, second)  # so backward spoils nothing that forward saved


@each_operator
def test_same_bits_whatever_the_strides_padding_and_stale_memory(fused_backend, operator):
    assert_same_bits_whatever_the_memory(cases.TYPICAL[operator]().to(fused_backend.device))


@pytest.mark.parametrize("operator", MASKED)
def test_padding_gets_no_gradient_and_a_masked_sample_gives_zeros(backend, operator):
    case = poisoned(cases.TYPICAL[operator]())
    found = run(case.to(backend.device))
    assert not case.arguments["mask"][2].any()
    assert not found["output 0"][2].any()
    padding = {name: value.isnan() for name, value in case.leaves.items()}
    assert any(where.any() for where in padding.values())
    for name, where in padding.items():
        assert not found[f"gradient of {name}"][where].any(), name


@pytest.mark.parametrize(
    ("name", "build"),
    [
        ("x", lambda: cases.Case("subset_pool", pool_everything("mean"))),
        ("x", lambda: cases.Case("subset_pool", pool_everything("max"))),
        ("x", cases.TYPICAL["conditional_relation"]),
        ("cond", cases.TYPICAL["conditional_relation"]),
        ("x", lambda: cases.gcn(3, 5, 9, 2, 2, 0.5)),
        ("factor", lambda: cases.gcn(3, 5, 9, 1, 1)),
        *((n, lambda: cases.attention(3, 4, 5, 9, 6)) for n in ("query", "key", "value", "gate")),
        ("source", lambda: cases.path(3, 4, 9, ["softmax"])),
        ("target", lambda: cases.path(3, 4, 9, ["sigmoid"], activation="relu")),
        ("edges", lambda: cases.path(3, 4, 9, ["noisy_or"], E=2)),
        *(("logits", lambda norm=norm: cases.walk(3, 4, [norm])) for norm in cases.NORMS),
    ],
)
def test_nan_in_real_data_shows_in_that_sample_alone(backend, name, build):
    case = build().to(backend.device)
    case.arguments[name].detach().view(-1)[0] = torch.nan
    assert outputs(case)[0].isnan().flatten(1).any(1).tolist() == [True, False, False]


def pool_everything(reduce):
    return {"x": torch.randn(3, 4, 5), "subsets": torch.arange(4).view(1, 1, 1, 4), "reduce": reduce}


@each_operator
def test_any_one_input_alone_may_need_a_gradient(backend, operator):
    case = cases.SMALL[operator]().to(backend.device)
    if "return_weights" in case.arguments:  # they do not depend on `value`
        case = case.with_arguments(return_weights=False)
    expected = run(case)
    for name in case.leaves:
        others = {k: v.detach() for k, v in case.leaves.items() if k != name}
        found = run(case.with_arguments(**others))
        outputs = {key for key in expected if key.startswith("output")}
        assert len(found.keys() - outputs) == 1
        torch.testing.assert_close(found, {key: expected[key] for key in {*outputs, *found}})


@each_operator
def test_inference_gives_the_training_output(backend, operator):
    case = cases.TYPICAL[operator]().to(backend.device)
    expected = outputs(case)
    with torch.inference_mode():
        torch.testing.assert_close(outputs(case), expected)


def test_attention_weights_alone_carry_gradients(backend):
    case = cases.TYPICAL["additive_attention"]().to(backend.device)

    def weights(**arguments):
        return vrkernels.additive_attention(**arguments)[1]

    found = results(weights, case)
    with vrkernels.use_backend("reference"):
        torch.testing.assert_close(found, results(weights, case))
    assert found["gradient of key"].any()


@each_operator
def test_a_second_derivative_raises(fused_backend, operator):
    case = cases.TYPICAL[operator]().to(fused_backend.device)
    first = next(iter(case.leaves.values()))
    (grad,) = torch.autograd.grad(outputs(case)[0].square().sum(), first, create_graph=True)
    with pytest.raises(RuntimeError, match="no second derivative"):
        grad.sum().backward()


def test_dropout_follows_the_global_seed_and_its_rate(backend):
    d, p = 64, 0.3
    zeros, eye = torch.zeros(2, 32, d), torch.eye(d)
    tensors = [t.to(backend.device) for t in (zeros, zeros[..., :1], eye, torch.ones(d), eye)]

    def draw(seed):
        torch.manual_seed(seed)
        return vrkernels.lowrank_gcn(*tensors, layers=1, dropout_p=p).cpu()

    out = draw(1)
    assert torch.equal(out, draw(1))
    assert not torch.equal(out, draw(2))
    torch.testing.assert_close(out.unique(), torch.tensor([0, 1 / (1 - p)]))
    assert abs((out == 0).float().mean() - p) < 4 * (p * (1 - p) / out.numel()) ** 0.5
