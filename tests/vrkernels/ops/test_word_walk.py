"""`word_walk` against its definition, and its share of what every operator promises."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import vrkernels
from tests.support.checks import DTYPES, assert_same_bits, on_reference, run, strided
from vrkernels.bench.accuracy import error_shares, results
from vrkernels.bench.cases import Case
from vrkernels.ops.word_walk import OPERATIONS


def definition(operations, relations, filters, edges, mask=None, step_mask=None):
    """The docstring's table, one graph and one operation at a time."""
    B, S, N = filters.shape
    out = filters.new_zeros(B, S + 1, 3, N) + sum(
        x[:0].sum() for x in (operations, relations, filters, edges)
    )
    for b in range(B):
        real = torch.arange(N) if mask is None else mask[b].nonzero()[:, 0]
        everything = filters.new_ones(len(real))
        current, held, kept = everything, 0 * everything, 0 * everything
        out[b, 0, 0, real] = 1
        for s in range(S):
            if step_mask is None or step_mask[b, s]:
                moved = current @ (edges[b][real][:, real] @ relations[b, s]) / (current.sum() + 1e-6)
                either, empty = current + held * (1 - current), 0 * everything
                table = [
                    (current, held, kept),
                    (moved, held, kept),
                    (everything, current, kept),
                    (either, empty, kept),
                    (kept, held, kept),
                    (everything, empty, current),
                    (everything, empty, current * held),
                    (everything, empty, either),
                ]
                current, held, kept = sum(
                    w * torch.stack(row) for w, row in zip(operations[b, s], table, strict=True)
                )
                current = current * filters[b, s, real]
            out[b, s + 1, :, real] = torch.stack([current, held, kept])
    return out


def walk(B, S, N, R, masked=True, strength=1.0):
    """Padding holds NaN. With three samples or more, the third has no node."""
    mask = torch.rand(B, N) < 0.7 if masked else torch.ones(B, N, dtype=torch.bool)
    step_mask = torch.rand(B, S) < 0.8 if masked else torch.ones(B, S, dtype=torch.bool)
    mask[2:3] &= not masked
    steps, pairs = step_mask[..., None], (mask[:, :, None] & mask[:, None])[..., None]
    leaves = {
        "operations": (2 * torch.randn(B, S, 8)).softmax(-1).where(steps, torch.nan),
        "relations": torch.randn(B, S, R).softmax(-1).where(steps, torch.nan),
        "filters": torch.rand(B, S, N).where(steps & mask[:, None], torch.nan),
        "edges": (strength * torch.rand(B, N, N, R)).where(pairs, torch.nan),
    }
    masks = {"mask": mask, "step_mask": step_mask} if masked else {}
    return Case("word_walk", {name: value.requires_grad_() for name, value in leaves.items()} | masks)


def assert_accurate(case, backend, dtype=torch.float32, layout=lambda case: case):
    case = case.to(dtype=dtype)
    exact = case.to(dtype=torch.float64)
    truth = results(definition, exact)
    if backend.name == "reference":  # it is the rule's own yardstick, so it is held in float64
        torch.testing.assert_close(run(layout(exact.to(backend.device))), truth, rtol=1e-7, atol=1e-9)
        return
    shares = error_shares(run(layout(case.to(backend.device))), on_reference(case), truth)
    assert {name: share for name, share in shares.items() if not share <= 1} == {}


def test_a_program_worked_by_hand(backend):
    """Along the chain 0 -> 1 -> 2: keep what follows node 0, then join what follows that with node 0."""
    program = [("skip", [1, 0, 0]), ("move", [1, 1, 1]), ("keep", [1, 0, 0]), ("hold", [1, 1, 1])]
    program += [("recall", [1, 1, 1]), ("move", [1, 1, 1]), ("merge", [1, 1, 1])]
    operations = torch.eye(8)[[OPERATIONS.index(name) for name, _ in program]]
    filters = torch.tensor([passed for _, passed in program]).float()
    arguments = operations, torch.ones(len(program), 1), filters, torch.ones(2).diag(1)[..., None]
    sets = vrkernels.word_walk(*(x[None].to(backend.device) for x in arguments))[0].cpu()
    torch.testing.assert_close(sets[-1], torch.tensor([[1.0, 0, 1], [0, 0, 0], [0, 1, 0]]))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_each_dtype(backend, dtype):
    assert_accurate(walk(3, 4, 7, 3), backend, dtype)


@pytest.mark.parametrize("strength", [0.1, 100])
def test_small_and_large_edges(backend, strength):
    assert_accurate(walk(2, 3, 5, 2, strength=strength), backend)


@pytest.mark.parametrize(
    "sizes", [(1, 2, 37, 11), (0, 2, 3, 2), (2, 0, 3, 2), (2, 2, 0, 2), (2, 2, 3, 0)], ids=str
)
def test_several_tiles_and_empty_axes(backend, sizes):
    case = walk(*sizes)
    if not sizes[1]:  # without a step, nothing has a gradient
        found = vrkernels.word_walk(**case.to(backend.device).arguments)
        torch.testing.assert_close(found.cpu(), definition(**case.arguments))
    else:
        assert_accurate(case, backend)


@pytest.mark.parametrize("mass", [0, 1e-30])
def test_a_move_from_almost_nothing(backend, mass):
    case = walk(1, 3, 4, 2, masked=False)
    case.arguments["filters"].detach()[:, 0] *= mass
    assert_accurate(case, backend)


def test_any_shape_stride_and_mask(backend):
    @settings(max_examples=settings().max_examples // (5 if backend.interpreted else 2))
    @given(st.tuples(*(st.integers(1, most) for most in (3, 4, 20, 9))), st.booleans(), st.integers(0, 2**31))
    def check(sizes, masked, seed):
        torch.manual_seed(seed)
        assert_accurate(walk(*sizes, masked), backend, layout=strided)

    check()


def test_padding_gets_no_gradient_and_the_bits_repeat(fused_backend):
    case = walk(3, 3, 5, 2).to(fused_backend.device)
    before = {name: value.detach().clone() for name, value in case.leaves.items()}
    expected = run(case)
    assert not expected["output 0"][2].any()
    for name, value in case.leaves.items():
        assert not expected[f"gradient of {name}"][value.isnan().cpu()].any(), name
    torch.use_deterministic_algorithms(True, warn_only=True)  # fills new tensors with NaN
    try:
        assert_same_bits(run(case), expected)
    finally:
        torch.use_deterministic_algorithms(False)
    torch.testing.assert_close(case.leaves, before, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("name", ["operations", "relations", "filters", "edges"])
def test_nan_in_real_data_shows_in_that_sample_alone(backend, name):
    case = walk(2, 1, 3, 2, masked=False).to(backend.device)
    case.arguments[name].detach().view(-1)[0] = torch.nan
    assert vrkernels.word_walk(**case.arguments).isnan().flatten(1).any(1).tolist() == [True, False]


def test_edges_need_no_gradient(fused_backend):
    case = walk(2, 2, 3, 2).to(fused_backend.device)
    expected, found = run(case), run(case.with_arguments(edges=case.arguments["edges"].detach()))
    torch.testing.assert_close(found, {name: expected[name] for name in found})


def test_compilation_autocast_and_second_derivatives(native):
    case = walk(2, 5, 4, 6, masked=False)
    torch.compiler.reset()
    traced = torch.compile(vrkernels.word_walk, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_same_bits(results(traced, case), run(case))
    with torch.compiler.set_stance("fail_on_recompile"):
        traced(**walk(5, 6, 7, 9, masked=False).arguments)
    arguments = *case.leaves.values(), None, None, "cpu", True
    torch.library.opcheck(torch.ops.vrkernels.word_walk.default, arguments)
    with torch.autocast("cpu", torch.bfloat16):
        assert vrkernels.word_walk(**case.arguments).dtype == torch.bfloat16
    loss = vrkernels.word_walk(**case.arguments).square().sum()
    (grad,) = torch.autograd.grad(loss, case.arguments["filters"], create_graph=True)
    with pytest.raises(RuntimeError, match="no second derivative"):
        grad.sum().backward()


@pytest.mark.parametrize("name", ["operations", "relations", "filters", "edges", "mask", "step_mask"])
def test_a_wrong_argument_is_named(name):
    arguments = walk(2, 3, 4, 2).arguments
    with pytest.raises(ValueError, match=name):
        vrkernels.word_walk(**arguments | {name: arguments[name][None]})
