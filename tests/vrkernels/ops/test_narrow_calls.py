"""On a CPU, `auto` leaves to the reference the shapes on which the kernels were measured to lose."""

import pytest
import torch

import vrkernels
from vrkernels import _native
from vrkernels.backends import bfloat16, choose_backend
from vrkernels.bench.cases import attention_case, gcn_case, path_case, relation_case
from vrkernels.bench.primitive_cases import word_walk_case
from vrkernels.bench.runner import choice_for


@pytest.mark.parametrize(
    ("build", "on_avx2", "on_avx512"),
    [
        (lambda: relation_case(64, 8, 6, 32, 4, 2), "reference", "reference"),
        (lambda: relation_case(1, 1, 64, 49, 16, 1), "cpu", "reference"),
        (lambda: relation_case(8, 1, 8, 49, 32, 1), "cpu", "cpu"),
        (lambda: relation_case(1, 1, 8, 2, 16, 1), "cpu", "cpu"),
        (lambda: gcn_case(200, 200, 2, 2, 1), "reference", "reference"),
        (lambda: gcn_case(64, 36, 4, 1, 1), "cpu", "reference"),
        (lambda: gcn_case(1, 300, 8, 6, 1), "cpu", "reference"),
        (lambda: gcn_case(2, 36, 4, 1, 1), "cpu", "cpu"),
        (lambda: gcn_case(8, 100, 32, 40, 1), "reference", "reference"),
        (lambda: gcn_case(8, 100, 32, 4, 1), "cpu", "cpu"),
        (lambda: path_case(32, 24, 2, 1, E=4), "reference", "reference"),
        (lambda: path_case(32, 24, 2, 1), "cpu", "cpu"),
        (lambda: path_case(32, 24, 2, 4, E=64), "reference", "reference"),
        (lambda: path_case(900, 1, 3, 16, E=38), "reference", "reference"),
        (lambda: word_walk_case(4, 2, 125, 20), "reference", "reference"),
        (lambda: word_walk_case(1, 24, 128, 60), "reference", "reference"),
        (lambda: word_walk_case(128, 5, 10, 8), "cpu", "cpu"),
        (lambda: attention_case(10_000, 1, 1, 1), "reference", "reference"),
        (lambda: attention_case(100, 8, 8, 4), "cpu", "cpu"),
        (lambda: attention_case(2, 1, 1, 1), "cpu", "cpu"),
    ],
)
def test_auto(build, on_avx2, on_avx512, monkeypatch):
    if not _native.cpu:
        pytest.skip("needs the CPU kernels")
    case = build()
    for instruction_set, expected in {"avx2": on_avx2, "avx512": on_avx512}.items():
        monkeypatch.setattr(_native, "instruction_set", lambda name=instruction_set: name)
        assert choice_for(case).backend == expected


@pytest.mark.parametrize(
    ("chip", "instruction_set", "dtype", "sizes", "expected"),
    [
        ({"bfloat16", "float16"}, "avx512", torch.bfloat16, {}, "cpu"),
        ({"bfloat16", "float16"}, "avx512", torch.float16, {}, "reference"),
        ({"bfloat16"}, "avx512", torch.bfloat16, {"d": 32}, "reference"),
        ({"bfloat16"}, "avx512", torch.bfloat16, {"r": 17}, "reference"),
        ({"bfloat16"}, "avx512", torch.float32, {"d": 32, "r": 17}, "cpu"),
        ({"bfloat16"}, "neon", torch.bfloat16, {}, "cpu"),
        ({"bfloat16"}, "neon", torch.bfloat16, {"d": 32, "nodes": 9}, "reference"),
        ({"bfloat16"}, "neon", torch.float32, {}, "reference"),
        (set(), "neon", torch.bfloat16, {}, "reference"),
        (set(), "avx512", torch.bfloat16, {"d": 32, "r": 17}, "cpu"),
    ],
)
def test_products_in_16_bits_go_to_whichever_is_faster_on_the_chip(
    chip, instruction_set, dtype, sizes, expected, monkeypatch
):
    if not _native.cpu:
        pytest.skip("needs the CPU kernels")
    monkeypatch.setattr(_native, "features", chip - {"bfloat16"})
    monkeypatch.setattr(bfloat16, "chip_multiplies", lambda: "bfloat16" in chip)
    monkeypatch.setattr(_native, "instruction_set", lambda: instruction_set)
    with vrkernels.use_backend("auto"):
        sizes = {"nodes": 2000, "d": 512, "r": 1} | sizes
        assert choose_backend("lowrank_gcn", torch.device("cpu"), dtype, **sizes) == expected


@pytest.mark.parametrize(
    ("instruction", "onednn", "expected"),
    [
        ("avx512_bf16", True, True),
        ("amx_bf16", True, True),
        ("bf16", True, True),
        ("avx512_bw", True, False),  # oneDNN only imitates
        ("avx512_bf16", False, False),
    ],
)
def test_fast_bfloat16_needs_the_instructions_and_onednn(instruction, onednn, expected, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {instruction: True})
    monkeypatch.setattr(bfloat16, "onednn_takes_bfloat16", lambda: onednn)
    assert bfloat16.chip_multiplies.__wrapped__() == expected
