"""Behind Triton's compiler and launcher, the emulator gives known answers and finds planted faults."""

import re
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pytest
import torch

from tests.support.checks import DTYPES

from . import families, verification, worker
from .machine import Kernel
from .ptx import Fault

pytest.importorskip("triton", reason="the emulator needs Triton")
from . import sample_kernels

# In this group, as some use the float32 kernels of our operators.
pytestmark = [pytest.mark.slow, pytest.mark.compiles, pytest.mark.xdist_group("emulated float32")]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", ["add", "functions", "transpose"])
def test_a_known_answer_in_each_dtype(emulator, name, dtype):
    emulator.call(getattr(sample_kernels, f"check_{name}"), dtype)


@pytest.mark.parametrize("name", ["softmax", "sum_quotients"])
def test_a_known_reduction(emulator, name):
    emulator.call(getattr(sample_kernels, f"check_{name}"))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(("side", "opcode"), [(32, "mma.sync"), (64, "wgmma.mma_async")])
def test_a_known_product(emulator, side, opcode, dtype):
    emulator.call(sample_kernels.check_product, dtype, side, opcode)


def test_a_length_past_the_tensor(emulator):
    with pytest.raises(Fault, match="add: global access out of bounds, at byte 8000 of 8000"):
        emulator.call(sample_kernels.check_add, torch.float32, 2016)


def test_a_cached_kernel_that_does_not_suit_its_call(emulator):
    with pytest.raises(Fault, match="misaligned"):
        emulator.call(sample_kernels.add_misaligned_with_the_aligned_kernel)


def problem_after_editing(pattern, replacement):
    """What the check of an operator reports, once the PTX of its kernels is changed."""

    def edited(ptx_file):
        return Kernel(re.sub(pattern, replacement, ptx_file.read_text()))

    torch.manual_seed(0)
    case = families.call_of(families.FAMILIES["additive_attention"][0], 17)
    with patch.object(worker.device, "kernel", edited):
        return verification.verify("", case).problem


@pytest.mark.parametrize(
    ("pattern", "replacement", "reported"),
    [
        (r"bar\.sync\s+0;", "", "race"),
        (r"\bmul\.f32", "add.f32", "times the allowed error"),
        (r"(@%p\d+ )?st\.global.*;", "", "output 0 has inf times"),  # as new tensors hold NaN
        (r"\bret;", "brkpt;", "unknown opcode brkpt"),
    ],
)
def test_a_fault_planted_in_our_kernels_is_reported(emulator, pattern, replacement, reported):
    assert reported in emulator.call(problem_after_editing, pattern, replacement)


def test_one_wrong_element_among_many_shows():
    exact = torch.ones(10**6, dtype=torch.float64)
    found = exact.bfloat16()
    found[5] = 1.25
    assert verification.largest_error_share(found, exact.bfloat16(), exact) > 1


def test_the_command(needs_emulator):
    options = ["--architecture", "sm_80", "--operators", "sample_*", "--dtypes", "float32", "--thorough"]
    command = [sys.executable, "-m", "tests.emulator", *options]
    table = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    assert [line.split()[0] for line in table.splitlines()] == ["sm_80", "sample_subsets"]
