"""What the Triton kernels ask of real chips at the benchmark's sizes, with or without a GPU here.

`pytest -m slow` runs these. `pytest -m tuning` adds what decides speed and changes with the
compiler: spills, on three chips. With VRKERNELS_ALL_TARGETS=1 it does so in every precision.
"""

import functools
import itertools
import os
import warnings
from unittest.mock import patch

import pytest
import torch

import vrkernels
from tests.emulator import inspection
from tests.emulator.worker import SHARED_MEMORY, Worker
from tests.support import cases
from vrkernels import backends
from vrkernels.bench.cases import CASES, seeded
from vrkernels.bench.custom import operator_case
from vrkernels.bench.primitive_cases import sampler_case

pytestmark = [pytest.mark.compiles, pytest.mark.usefixtures("needs_emulator")]
on_hopper = pytest.mark.xdist_group("sm_90 at real sizes")  # these share one run of the compiler

ALL_TARGETS = bool(os.environ.get("VRKERNELS_ALL_TARGETS"))
PRECISIONS = ("bfloat16", "float16", "tf32", "float32")
TARGETS = [("sm_80", "bfloat16"), ("sm_86", "tf32"), pytest.param("sm_90", "float32", marks=on_hopper)]
LEAST_PROGRAMS = 128  # about one for each multiprocessor
# Triton's launches and cuBLAS's, in forward plus backward.
LAUNCHES = {
    "crn-clip": (4, 6),
    "crn-clip-gated": (4, 12),
    "gcn-clevr": (34, 34),
    "binding-clevr": (5, 0),
    "path-clevr": (5, 0),
}
BOUND_BY_PRODUCTS = [name for name in CASES if name.startswith(("crn", "gcn"))] + ["large-graph"]

GATV2 = {"H": 4, "h": 64, "density": 0.3, "activation": "leaky_relu", "dropout_p": 0.1}
# The benchmark's cases, and calls at usual widths of the kernels that those leave out.
# Each width of graph attention compiles a score of kernels, so "gat-edges" stands for its cases.
REAL_CALLS = {name: build for name, build in CASES.items() if ALL_TARGETS or not name.startswith("gat-")} | {
    "pool": lambda: cases.pool(2, 16, (512,), 1, 14, 2, 15, "max"),
    "sampler": lambda: sampler_case(16, 2, 16),
    "edges": lambda: cases.path(2, 20, 128, cases.NORMS, E=9, masked=True, sparse=True),
    "walk": lambda: cases.walk(2, 50, cases.NORMS, masked=True),
    "large-walk": lambda: cases.walk(2, 200, cases.NORMS, masked=True),
    "sparse": lambda: cases.sparse_walk(64, 256, cases.NORMS),
    "typed-edges": lambda: cases.typed_edges(2, 64, 256, 4, 64, reduce="max"),
    "gat-edges": lambda: cases.sparse_attention(64, 64, 256, 4, 32, F=16, p=0.1),
    "word-walk": lambda: operator_case("word_walk", {"B": 2, "N": 10, "masked": True}),
    "large-word-walk": lambda: operator_case("word_walk", {"B": 2, "N": 100, "masked": True}),
    "gat": lambda: operator_case("additive_attention", {"B": 2, "N": 100, "S": 100, **GATV2}),
    "large-graph": lambda: cases.gcn_case(1, 5000, 512, 1, 1, dropout_p=0.15),
    "two-graphs": lambda: cases.gcn_case(2, 14, 512, 1, 8, dropout_p=0.15),
}
AWKWARD_CALLS = cases.TYPICAL | cases.LARGE | cases.EMPTY


def trace_calls(precision, awkward):
    torch.backends.cuda.matmul.fp32_precision = "tf32" if precision == "tf32" else "ieee"
    dtype = torch.float32 if precision == "tf32" else getattr(torch, precision)
    calls = AWKWARD_CALLS if awkward else REAL_CALLS
    return {name: inspection.trace(seeded(build).to(dtype=dtype)) for name, build in calls.items()}


@functools.cache
def traces(architecture, precision, awkward=False):
    with Worker(architecture) as worker:
        return worker.call(trace_calls, precision, awkward)


def launches(found):
    return [record for trace in found.values() for record in trace.launches]


def kernels_that(test, found):
    return sorted({record.row for record in launches(found) if test(inspection.describe(record.ptx))})


def assert_sound(found, architecture, precision):
    assert max(record.shared_bytes for record in launches(found)) <= SHARED_MEMORY[architecture]
    assert kernels_that(lambda kernel: kernel.uses_atomics, found) == []
    assert kernels_that(lambda kernel: kernel.uses_warp_groups, found) == []  # see `pair_edges_backward`
    assert kernels_that(lambda kernel: kernel.products, found)
    # Float32 takes TF32 products either way. That three of them keep its accuracy is for test_emulated.py.
    is_wide = precision in ("float32", "tf32")
    assert kernels_that(lambda kernel: kernel.uses_tf32 != (is_wide and kernel.products > 0), found) == []


def narrow_grids(name):
    records = traces("sm_90", "float32")[name].launches
    return {record.row: record.blocks for record in records if record.blocks < LEAST_PROGRAMS}


@pytest.mark.slow
@on_hopper
def test_every_kernel_fits_and_uses_no_atomics():
    from vrkernels.ops.gpu import launch

    found = traces("sm_90", "float32")
    missing = launch.TILES.keys() - {record.row for record in launches(found)}
    assert not missing, f"add calls to REAL_CALLS that launch {sorted(missing)}"
    assert_sound(found, "sm_90", "float32")


@pytest.mark.slow
@on_hopper
def test_launch_counts():
    found = traces("sm_90", "float32")
    assert {name: (len(found[name].launches), len(found[name].products)) for name in LAUNCHES} == LAUNCHES


@pytest.mark.slow
@on_hopper
def test_no_grid_of_the_crn_or_gcn_is_narrow():
    assert {name: narrow_grids(name) for name in BOUND_BY_PRODUCTS if narrow_grids(name)} == {}
    assert narrow_grids("two-graphs"), "a batch this small must be noticed"


@pytest.mark.slow
@on_hopper
@pytest.mark.parametrize("name", BOUND_BY_PRODUCTS)
def test_cublas_does_the_needed_products_and_no_more(name, request):
    if name == "crn-video":
        reason = "188%: a GPU does not fold the condition, as conditional_relation/triton.py explains"
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    case = seeded(REAL_CALLS[name])
    # Leaving out padded nodes would take a wait for the device.
    mask = case.arguments.get("mask")
    real_share = 1 if mask is None else float(mask.float().mean())
    share = sum(traces("sm_90", "float32")[name].products) / case.flops
    assert 0.9 <= share <= 1.1 / real_share, f"cuBLAS does {share:.0%} of the needed products"


def attend_on_auto_and_then_on_triton():
    """Gives the warnings of `auto`, and the error of the forced backend."""
    arguments = cases.attention(2, 3, 4, 8, 8, weights=False).arguments
    rules_for = backends.rules_for
    as_on_a_gpu = patch.object(
        backends, "rules_for", lambda name, _, dtype: rules_for(name, torch.device("cuda", 0), dtype)
    )
    with as_on_a_gpu, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        outputs = [vrkernels.additive_attention(**arguments) for _ in range(2)]
    with vrkernels.use_backend("reference"):
        torch.testing.assert_close(outputs, [vrkernels.additive_attention(**arguments)] * 2)
    with vrkernels.use_backend("triton"), pytest.raises(backends.BackendError) as refusal:
        vrkernels.additive_attention(**arguments)
    fallbacks = [str(each.message) for each in caught if each.category is backends.FallbackWarning]
    return fallbacks, str(refusal.value)


@pytest.mark.slow
def test_auto_survives_too_little_shared_memory_and_a_forced_backend_does_not():
    with Worker("sm_90", shared_memory=1) as worker:  # Triton itself then refuses the kernels
        (warning,), refusal = worker.call(attend_on_auto_and_then_on_triton)
    assert "shared memory" in warning
    assert "shared memory" in refusal


@pytest.mark.tuning
@pytest.mark.parametrize(
    ("architecture", "precision"),
    list(itertools.product(SHARED_MEMORY, PRECISIONS)) if ALL_TARGETS else TARGETS,
)
def test_no_kernel_spills_or_misses_the_tensor_cores(architecture, precision):
    found = traces(architecture, precision)
    assert_sound(found, architecture, precision)
    spills = {
        f"{record.row} in {name}": stack_bytes
        for name, trace in found.items()
        for record in trace.launches
        if (stack_bytes := inspection.describe(record.ptx).stack_bytes)
    }
    assert not spills, f"registers spill, by these bytes: {spills}"
    assert kernels_that(lambda kernel: kernel.products_on_tensor_cores < kernel.products, found) == []


@pytest.mark.tuning
@pytest.mark.skipif(not ALL_TARGETS, reason="slow; set VRKERNELS_ALL_TARGETS=1")
def test_awkward_shapes_compile_and_fit():
    assert_sound(traces("sm_86", "bfloat16", awkward=True), "sm_86", "bfloat16")
