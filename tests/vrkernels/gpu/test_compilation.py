"""The Triton kernels compile for real chips and go through the real launcher, with or without a GPU here.

`pytest -m slow` runs these. `pytest -m tuning` adds what decides speed and changes with the
compiler: spills, on three chips. With VRKERNELS_ALL_TARGETS=1 it does so in every precision.
"""

import functools
import itertools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.stub_gpu import SHARED_MEMORY

pytest.importorskip("triton")
pytestmark = [
    pytest.mark.compiles,
    pytest.mark.xdist_group("stub"),  # they share one run of the compiler
    pytest.mark.skipif(not shutil.which("cc"), reason="Triton's launcher needs a C compiler"),
]

ALL_TARGETS = bool(os.environ.get("VRKERNELS_ALL_TARGETS"))
PRECISIONS = ("bfloat16", "float16", "tf32", "float32")
TARGETS = [("sm_80", "bfloat16"), ("sm_86", "tf32"), ("sm_90", "float32")]
LEAST_PROGRAMS = 128  # about one for each multiprocessor
# Triton's launches and cuBLAS's, in forward plus backward.
LAUNCHES = {
    "crn-clip": (4, 6),
    "crn-clip-gated": (4, 12),
    "crn-video": (4, 6),
    "gcn-clevr": (34, 34),
    "gcn-gqa": (34, 34),
    "gcn-vqa": (18, 18),
    "binding-clevr": (5, 0),
    "binding-gqa": (5, 0),
    "path-clevr": (5, 0),
    "path-gqa": (5, 0),
}


@functools.cache
def on_stub(*arguments):
    environment = {k: v for k, v in os.environ.items() if k != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.support.stub_gpu", *arguments]
    return json.loads(subprocess.check_output(command, env=environment, cwd=Path(__file__).parents[3]))


@pytest.fixture
def hopper():
    return on_stub("sm_90", "float32")


def failing(found, test):
    return [(row["kernel"], row["case"]) for row in found["compiled"] if test(row)]


def assert_sound(found, architecture, precision):
    assert failing(found, lambda row: row["shared"] > SHARED_MEMORY[architecture]) == []
    assert failing(found, lambda row: row["atomics"]) == []
    assert failing(found, lambda row: row["warp_group"]) == []  # see `pair_edges_backward`
    assert any(row["products"] for row in found["compiled"])
    assert failing(found, lambda row: row["tf32"] != (precision == "tf32" and row["products"] > 0)) == []
    assert [call["mismatches"] for call in found["calls"].values() if call["mismatches"]] == []


def shortfalls(call):
    """Of a CRN or GCN call."""
    narrow = ["grid"] * any(programs < LEAST_PROGRAMS for _, programs in call["grids"])
    return narrow + ["cuBLAS"] * (call["cublas_flops"] < 0.9 * call["flops"])


@pytest.mark.slow
def test_every_kernel_compiles_and_the_short_launch_hands_over_what_triton_does(hopper):
    assert {row["kernel"] for row in hopper["compiled"]} == set(hopper["kernels"])
    assert_sound(hopper, "sm_90", "float32")


@pytest.mark.slow
def test_launch_counts_and_grids(hopper):
    calls = hopper["calls"]
    assert {name: (len(calls[name]["grids"]), calls[name]["cublas_calls"]) for name in LAUNCHES} == LAUNCHES
    assert [name for name in LAUNCHES if name.startswith(("crn", "gcn")) and shortfalls(calls[name])] == []
    assert shortfalls(calls["large-graph"]) == []


@pytest.mark.slow
def test_a_narrow_grid_or_a_product_outside_cublas_would_be_noticed(hopper):
    assert shortfalls(hopper["calls"]["two-graphs"]) == ["grid"]
    assert "cuBLAS" in shortfalls(hopper["calls"]["binding-gqa"])


@pytest.mark.slow
def test_auto_survives_too_little_shared_memory_and_a_forced_backend_does_not(hopper):
    refused = hopper["refused"]
    (warning,) = refused["warnings"]
    assert "shared memory" in warning
    assert refused["is_right"]
    assert "shared memory" in refused["forced"]


@pytest.mark.slow
def test_lengths_and_batches_compile_nothing_new():
    found = on_stub("sm_86", "float16", "length-one", "other-lengths")
    assert {row["case"] for row in found["compiled"]} == {"length-one"}
    assert_sound(found, "sm_86", "float16")


@pytest.mark.tuning
@pytest.mark.parametrize(
    ("architecture", "precision"),
    list(itertools.product(SHARED_MEMORY, PRECISIONS)) if ALL_TARGETS else TARGETS,
)
def test_no_kernel_spills_or_misses_the_tensor_cores(architecture, precision):
    found = on_stub(architecture, precision)
    assert_sound(found, architecture, precision)
    assert failing(found, lambda row: row["stack"]) == [], "registers spill"
    if precision != "float32":  # which tensor cores cannot multiply exactly
        assert failing(found, lambda row: row["on_tensor_cores"] < row["products"]) == []


@pytest.mark.tuning
@pytest.mark.skipif(not ALL_TARGETS, reason="slow; set VRKERNELS_ALL_TARGETS=1")
def test_awkward_shapes_compile_and_fit():
    assert_sound(on_stub("sm_86", "bfloat16", "typical", "awkward"), "sm_86", "bfloat16")
