"""What only a real GPU can show. The shared suite in `ops/` runs there too."""

import pytest
import torch

import vrkernels
from tests.support import cases
from tests.support.checks import assert_same_bits, run
from vrkernels import _native
from vrkernels.bench import runner
from vrkernels.bench.cases import CASES, build_case

each_operator = pytest.mark.parametrize("operator", cases.TYPICAL)
SHARED_BY_THE_BATCH = {"subsets", "weight", "bias", "edge_weight", "w1", "b1", "w2"}


def step(case):
    """Forward and backward, with no copy to or from the host."""
    out = getattr(vrkernels, case.operator)(**case.arguments)
    out = out[0] if isinstance(out, tuple) else out
    grads = torch.autograd.grad(out, list(case.leaves.values()), out)
    return {"output": out.detach(), **dict(zip(case.leaves, grads, strict=True))}


def repeated(case, times):
    """`case` has one sample."""
    own = {k: v for k, v in case.arguments.items() if isinstance(v, torch.Tensor)}
    return case.with_arguments(
        **{
            k: v.detach().expand(times, *v.shape[1:]).contiguous().requires_grad_(v.requires_grad)
            for k, v in own.items()
            if k not in SHARED_BY_THE_BATCH
        }
    )


def assert_last_sample_is_right(case, times):
    found, expected = step(repeated(case, times)), step(case)
    for name in expected.keys() - SHARED_BY_THE_BATCH:
        torch.testing.assert_close(found[name][-1:], expected[name], msg=name)


def test_the_cuda_extension_loads_without_a_gpu():
    if "was not built" in (_native.cuda_problem or ""):
        pytest.skip(_native.cuda_problem)
    assert _native.cuda_problem is None
    for kernel in ("sample_subsets", "warp_propagate_forward", "warp_propagate_backward"):
        assert callable(getattr(_native.cuda, kernel))


@pytest.mark.parametrize("name", CASES)
def test_bfloat16_at_the_benchmark_shapes(gpu, name):
    worst, share = runner.check(build_case(name).to("cuda", torch.bfloat16))
    assert share <= 1, worst


@each_operator
def test_a_side_stream_without_waiting_for_the_host(gpu, operator):
    case = cases.TYPICAL[operator]().to("cuda")
    expected, stream = step(case), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        late = case.map_tensors(torch.zeros_like)
        torch.cuda._sleep(10**8)  # a kernel on another stream would now read the zeros
        for name, value in case.arguments.items():
            if isinstance(value, torch.Tensor):
                late.arguments[name].data.copy_(value)
        torch.cuda.set_sync_debug_mode("error")
        try:
            found = step(late)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    stream.synchronize()
    assert_same_bits(found, expected)


def captured(work):
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        work()
    with torch.cuda.graph(graph, stream=stream):
        return graph, work()


@each_operator
def test_a_replayed_graph_reads_new_inputs(gpu, operator):
    case, other = (cases.TYPICAL[operator]().to("cuda") for _ in range(2))
    graph, found = captured(lambda: step(case))
    for name, value in other.arguments.items():
        if isinstance(value, torch.Tensor):
            case.arguments[name].data.copy_(value)
    graph.replay()
    assert_same_bits(found, step(other))


def test_each_replay_draws_new_subsets_and_dropout(gpu):
    arguments = cases.gcn(2, 9, 32, 1, 1, 0.5).with_arguments(seed=None).to("cuda").arguments

    @torch.no_grad()
    def draw():
        subsets = vrkernels.sample_subsets(40, [20], 2, device="cuda")
        return subsets, vrkernels.lowrank_gcn(**arguments)

    graph, found = captured(draw)
    graph.replay()
    first = [tensor.clone() for tensor in found]
    graph.replay()
    assert not any(map(torch.equal, first, found))


# One sample each; `width` sets the size of its largest tensor.
ONE_SAMPLE = {
    "pool": lambda width: cases.pool(1, 64, (width,), 1, 2, 2, 60, "mean"),
    "relation": lambda width: cases.relation((1,), (1,), (), 64, 1, width, 8, 2, 3, 1, "additive", False),
    "gcn": lambda width: cases.gcn(1, 64, width, 1, 1),
    "attention": lambda width: cases.attention(1, 64, 2, width, 8),
    "path": lambda width: cases.path(1, 64, width, ["softmax"]),
    "walk": lambda width: cases.walk(1, int((64 * width) ** 0.5), ["softmax"]),
}  # fmt: skip


@pytest.mark.parametrize("name", ONE_SAMPLE)
def test_a_batch_of_70_000(gpu, name):
    assert_last_sample_is_right(ONE_SAMPLE[name](4).to("cuda"), 70_000)


def test_70_000_draws(gpu):
    found = []
    for device, name in (("cuda", gpu.name), ("cpu", "auto")):
        with vrkernels.use_backend(name):
            options = {"generator": torch.Generator().manual_seed(1), "device": device}
            found.append(vrkernels.sample_subsets(9, [4], 2, batch=70_000, **options).cpu())
    assert torch.equal(*found)


@pytest.mark.parametrize("name", ONE_SAMPLE)
def test_a_tensor_past_two_to_the_31_elements(gpu, name):
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < 56 * 2**30:
        pytest.skip("needs 56 GiB of free GPU memory")
    assert_last_sample_is_right(ONE_SAMPLE[name](256).to("cuda", torch.bfloat16), 2**17 + 3)
    torch.cuda.empty_cache()


@each_operator
def test_a_second_gpu(gpu, operator):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    case = cases.TYPICAL[operator]()
    assert_same_bits(run(case.to("cuda:1")), run(case.to("cuda:0")))
