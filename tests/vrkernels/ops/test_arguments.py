"""A wrong argument raises, by name, before a kernel sees it."""

import pytest
import torch

import vrkernels
from tests.support import cases
from tests.support.checks import assert_same_bits, run

each_operator = pytest.mark.parametrize("operator", cases.TYPICAL)
INDEXED = ["subset_pool", "subset_gather", "conditional_relation", "propagate_sparse"]


def call(case, **changes):
    return getattr(vrkernels, case.operator)(**case.arguments | changes)


def tensors(case):
    return {k: v for k, v in case.arguments.items() if isinstance(v, torch.Tensor)}


@each_operator
def test_wrong_types_dtypes_devices_and_ranks(operator):
    case = cases.TYPICAL[operator]()
    for name, value in tensors(case).items():
        flat = value.flatten()[:1].squeeze()
        for wrong in (value.tolist(), value.to(torch.int8), value.to("meta"), flat):
            with pytest.raises((TypeError, ValueError), match=name):
                call(case, **{name: wrong})


@each_operator
def test_any_changed_axis_is_refused_or_right(operator):
    case = cases.TYPICAL[operator]()
    for name, value in tensors(case).items():
        for axis in range(value.dim()):
            longer = torch.cat([value, value.narrow(axis, 0, 1)], axis)
            try:
                found = call(case, **{name: longer})
            except ValueError:
                continue
            with vrkernels.use_backend("reference"):
                torch.testing.assert_close(found, call(case, **{name: longer}))


@pytest.mark.parametrize(
    ("operator", "name", "value"),
    [
        ("subset_pool", "reduce", "median"),
        ("conditional_relation", "form", "sequential"),
        ("conditional_relation", "gate_bias", None),
        ("conditional_relation", "weight", torch.zeros(2, 20, 100, dtype=torch.float16)),
        ("lowrank_gcn", "layers", 0),
        ("lowrank_gcn", "layers", 2.0),
        ("lowrank_gcn", "layers", 10**9),
        ("lowrank_gcn", "dropout_p", 1.5),
        ("lowrank_gcn", "dropout_p", float("nan")),
        ("additive_attention", "activation", "gelu"),
        ("additive_attention", "negative_slope", float("inf")),
        ("additive_attention", "negative_slope", "0.2"),
        ("additive_attention", "dropout_p", -0.1),
        ("additive_attention", "seed", 7),
        ("additive_attention", "mask", torch.ones(3, 7, 5, dtype=torch.bool)),
        ("additive_attention", "weight", torch.ones(2, 20)),
        ("graph_attention", "edge_weight", None),
        ("graph_attention", "dropout_p", 2),
        ("graph_attention", "edges", torch.ones(30, 2)),
        ("pair_scores", "activation", "gelu"),
        ("pair_scores", "edges", None),
        ("soft_path", "activation", "gelu"),
        ("soft_path", "edge_weight", None),
        ("soft_path", "norm", ["softmax"]),
        ("propagate", "norm", "max"),
        ("propagate_sparse", "norm", None),
        ("propagate_relations", "message", "rotate"),
        ("propagate_relations", "reduce", "add"),
        ("propagate_relations", "graph", torch.zeros(2, 30, dtype=torch.int64)),
    ],
)
def test_wrong_options(operator, name, value):
    with pytest.raises((TypeError, ValueError), match=name):
        call(cases.TYPICAL[operator](), **{name: value})


@pytest.mark.parametrize(
    "change",
    [
        *({"n": n} for n in (0, 10**6, 4.0)),
        *({"sizes": sizes} for sizes in ([], [0], [6], 3, ["2"])),
        *({"t": t} for t in (0, 10**9)),
        {"batch": -1},
        {"generator": 7},
    ],
    ids=str,
)
def test_wrong_draws(change):
    with pytest.raises((TypeError, ValueError), match=rf"\b{next(iter(change))} must"):
        vrkernels.sample_subsets(**{"n": 5, "sizes": [2], "t": 1} | change)


@pytest.mark.parametrize("index", [-2, 12, 2**32])
@pytest.mark.parametrize("operator", INDEXED)
def test_an_index_out_of_range_raises_on_the_cpu(operator, index):
    case = cases.TYPICAL[operator]()
    name = "subsets" if "subsets" in case.arguments else "edge_index"
    wrong = case.arguments[name].long().clone()
    wrong.view(-1)[-1] = index
    with pytest.raises(ValueError, match=f"{name} holds {index}"):
        call(case, **{name: wrong})


@pytest.mark.parametrize("operator", INDEXED)
def test_the_triton_kernels_never_read_through_an_index_out_of_range(fused_backend, operator, monkeypatch):
    """Even if it got past the check, by a change that PyTorch does not count."""
    if fused_backend.name != "triton":
        pytest.skip("the CPU kernels read a checked copy")
    package = getattr(vrkernels, operator).__module__
    monkeypatch.setattr(f"{package}.checked_indices", lambda _, indices, *__, **___: indices.int())
    case = cases.TYPICAL[operator]().to(fused_backend.device)
    name = "subsets" if "subsets" in case.arguments else "edge_index"
    indices = case.arguments[name]
    chosen = torch.rand(indices.shape, device=indices.device) < 0.3
    expected = run(case.with_arguments(**{name: indices.masked_fill(chosen, -1)}))
    assert all(value.isfinite().all() for value in expected.values())
    for wrong in (-7, 2**30):
        found = run(case.with_arguments(**{name: indices.masked_fill(chosen, wrong)}))
        assert_same_bits(found, expected)
