"""The race detector finds each kind of fault. It also watches every test that runs on the interpreter."""

import os
from unittest.mock import patch

import pytest
import torch

import vrkernels
from tests.support import cases, races
from tests.support.checks import run

tl = pytest.importorskip("triton.language")
pytestmark = pytest.mark.skipif(os.environ.get("TRITON_INTERPRET") != "1", reason="needs the interpreter")

from vrkernels.ops.gpu import launch  # noqa: E402
from vrkernels.ops.gpu.launch import Length, Pointer, constexpr  # noqa: E402


def rotate(data: Pointer, stride: Length, BARRIER: constexpr, SIZE: constexpr) -> None:
    own = data + tl.program_id(0) * stride
    values = tl.load(own + tl.arange(0, SIZE))
    if BARRIER:
        tl.debug_barrier()
    tl.store(own + (tl.arange(0, SIZE) + 1) % SIZE, values)


@pytest.mark.parametrize(
    ("stride", "barrier", "expected"),
    [
        (4, True, set()),
        (4, False, {("rotate", "no barrier", "data")}),
        (3, True, {("rotate", "between programs", "data")}),
        (5, True, {("rotate", "out of bounds", "")}),
    ],
)
def test_each_kind_of_fault(stride, barrier, expected):
    data = torch.zeros(16)[:8]
    tiles = patch.dict(launch.TILES, rotate={"default": {"SIZE": 4}})
    with patch.dict(launch.KERNELS), tiles, races.detecting() as found:
        launch.Kernel(rotate).on(data)(2, data=data, stride=stride, BARRIER=barrier)
    assert found == expected


def test_our_kernels_race_without_their_barriers():
    with vrkernels.use_backend("triton"), patch.object(races.Detector, "barrier"), races.detecting() as found:
        run(cases.attention(1, 9, 2, 4, 4))
    assert {kernel for kernel, _, _ in found} == {"attend_backward"}
