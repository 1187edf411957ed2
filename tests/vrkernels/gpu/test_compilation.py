"""The Triton kernels compile well for real chips, with or without one here.

VRKERNELS_ALL_TARGETS=1 checks every precision on every chip, which takes a quarter of an hour.
"""

import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")
pytestmark = pytest.mark.compiles

SHARED_MEMORY = {"sm_80": 163 * 1024, "sm_86": 99 * 1024, "sm_90": 227 * 1024}  # for one block
PRECISIONS = ("bfloat16", "float16", "tf32", "float32")
ALL_TARGETS = bool(os.environ.get("VRKERNELS_ALL_TARGETS"))
TARGETS = list(itertools.product(SHARED_MEMORY, PRECISIONS if ALL_TARGETS else PRECISIONS[:1]))


def compile_kernels(*arguments):
    environment = {k: v for k, v in os.environ.items() if k != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.support.compile_triton", *arguments]
    root = Path(__file__).parents[3]
    return json.loads(subprocess.check_output(command, env=environment, cwd=root))


def assert_sound(compiled, architecture, precision):
    def failing(test):
        return [(row["kernel"], row["case"]) for row in compiled if test(row)]

    assert failing(lambda row: row["shared"] > SHARED_MEMORY[architecture]) == []
    assert failing(lambda row: row["stack"]) == [], "registers spill"
    assert failing(lambda row: row["atomics"]) == []
    assert any(row["products"] for row in compiled)
    assert failing(lambda row: row["tf32"] != (precision == "tf32" and row["products"] > 0)) == []
    if precision != "float32":  # which tensor cores cannot multiply exactly
        assert failing(lambda row: row["on_tensor_cores"] < row["products"]) == []


@pytest.mark.parametrize(("architecture", "precision"), TARGETS)
def test_every_kernel_at_the_benchmark_shapes(architecture, precision):
    found = compile_kernels(architecture, precision)
    assert {row["kernel"] for row in found["compiled"]} == set(found["kernels"])
    assert_sound(found["compiled"], architecture, precision)


@pytest.mark.parametrize("precision", ["float32", "tf32"])
def test_float32_obeys_the_tf32_setting(precision):
    found = compile_kernels("sm_86", precision, "crn-video", "gcn-clevr", "binding-gqa")
    assert_sound(found["compiled"], "sm_86", precision)


def test_lengths_and_batches_compile_nothing_new():
    found = compile_kernels("sm_90", "float16", "length-one", "other-lengths")
    expected = {(kernel, "length-one") for kernel in set(found["kernels"]) - {"pair_edges_backward"}}
    assert {(row["kernel"], row["case"]) for row in found["compiled"]} == expected


@pytest.mark.skipif(not ALL_TARGETS, reason="slow; set VRKERNELS_ALL_TARGETS=1")
def test_awkward_shapes_compile_and_fit():
    found = compile_kernels("sm_86", "bfloat16", "typical", "awkward")
    assert max(row["shared"] for row in found["compiled"]) <= SHARED_MEMORY["sm_86"]
