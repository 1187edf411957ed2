"""The operators inside PyTorch's own machinery."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import vrkernels
from tests.support import cases
from tests.support.checks import assert_same_bits, run
from vrkernels.bench import measure
from vrkernels.bench.accuracy import results
from vrkernels.bench.cases import attention_case, gcn_case, path_case

each_operator = pytest.mark.parametrize("operator", cases.TYPICAL)


class RecordedCalls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, arguments=(), keywords=None):
        if op.namespace == "vrkernels":
            self.calls.append((op, arguments))
        return op(*arguments, **keywords or {})


@each_operator
def test_opcheck(fused_backend, operator):
    if fused_backend.label in ("cpu-avx2", "cpu-avx512"):
        pytest.skip("registration is the same for every instruction set")
    case = cases.SMALL[operator]().to(fused_backend.device)
    with RecordedCalls() as recorded:
        getattr(vrkernels, operator)(**case.arguments)
    assert recorded.calls
    for op, arguments in recorded.calls:
        fresh = [
            a.detach().requires_grad_(a.is_floating_point()) if isinstance(a, torch.Tensor) else a
            for a in arguments
        ]
        torch.library.opcheck(op, tuple(fresh))


@each_operator
def test_full_graph_tracing(backend, operator):
    case = cases.SMALL[operator]().to(backend.device)
    torch.compiler.reset()
    traced = torch.compile(getattr(vrkernels, operator), fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(results(traced, case), results(getattr(vrkernels, operator), case))


@pytest.mark.compiles
@pytest.mark.slow
def test_inductor_with_dynamic_shapes():
    def everything(x, weight, bias):
        subsets = vrkernels.sample_subsets(4, [3], 4, device=x.device)  # all four, in any order
        total = vrkernels.subset_pool(x, subsets).square().sum()
        related = vrkernels.conditional_relation(x[:, :, None], x[:, :0], subsets, weight[None], bias[None])
        x = vrkernels.lowrank_gcn(x, x[..., :2].softmax(1), weight, bias, weight, layers=2)
        x = vrkernels.additive_attention(x, x, bias, x)
        ends = x[:, None], x[:, None], bias[None], bias[:1]
        path = vrkernels.soft_path(x[..., 0].softmax(1), *ends)
        return total + related.sum() + path.square().sum()

    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.compiler.reset()
    compiled = torch.compile(everything, fullgraph=True, dynamic=True)
    for batch, stance in ((3, "default"), (5, "fail_on_recompile")):
        shapes = (batch, 4, 8), (8, 8), (8,)
        inputs = [torch.randn(shape, device=device).div(3).requires_grad_() for shape in shapes]
        with torch.compiler.set_stance(stance):
            found = torch.autograd.grad(compiled(*inputs), inputs)
        torch.testing.assert_close(found, torch.autograd.grad(everything(*inputs), inputs))


@each_operator
def test_autocast_equals_casting_by_hand(backend, operator):
    case = cases.SMALL[operator]().to(backend.device)

    def under_autocast(**arguments):
        with torch.autocast(backend.device, torch.bfloat16):
            return getattr(vrkernels, operator)(**arguments)

    found, expected = results(under_autocast, case), run(case.to(dtype=torch.bfloat16))
    assert found.keys() == expected.keys()
    for name, value in found.items():
        assert value.dtype == (torch.bfloat16 if name.startswith("output") else torch.float32)
        torch.testing.assert_close(value.cpu().bfloat16(), expected[name])


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_repeats_dropout_and_subsets(backend, reentrant):
    gcn = vrkernels.nn.LowRankGCN(8, 2, dropout=0.5).to(backend.device)
    relation = vrkernels.nn.ConditionalRelation(8, 5).to(backend.device)
    x = torch.randn(2, 5, 8, device=backend.device, requires_grad=True)

    def block(x):
        with vrkernels.use_backend(backend.name):  # on a GPU, another thread recomputes
            return relation(gcn(x, x[..., :1])[:, :, None], x[:, :1])

    grads = []
    for forward in (block, lambda x: checkpoint(block, x, use_reentrant=reentrant)):
        torch.manual_seed(1)
        x.grad = None
        forward(x).square().sum().backward()
        grads.append({"x": x.grad})
    assert_same_bits(*grads)


def test_function_transforms_fall_back_to_the_reference():
    case = cases.walk(2, 4, cases.NORMS)
    start, logits = case.arguments["start"].detach(), case.arguments["logits"].detach()

    def walk(logits):
        return vrkernels.propagate(start, logits)

    expected = torch.autograd.functional.jacobian(walk, logits)
    torch.testing.assert_close(torch.func.jacfwd(walk)(logits), expected)


@pytest.mark.parametrize("build", [attention_case, lambda B, N, S, h: path_case(B, N, 2, h)])
def test_no_tensor_of_all_pairs_exists(native, build):
    B, N, h = 2, 48, 256
    case = build(B, N, N, h)
    assert measure.peak_bytes(lambda: run(case), torch.device("cpu")) < B * N * N * h * 4 / 3


def test_the_gcn_saves_a_third_of_eager_memory_at_most(native):
    case = gcn_case(4, 14, 64, 1, 8, dropout_p=0.15)

    def saved():
        forward = lambda: vrkernels.lowrank_gcn(**case.arguments)  # noqa: E731
        return measure.saved_bytes(forward, case.leaves.values())

    fused = saved()
    with vrkernels.use_backend("reference"):
        assert fused <= saved() / 3
