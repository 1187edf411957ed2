"""On a CPU, `auto` leaves to the reference the shapes on which the kernels were measured to lose."""

import pytest
import torch

import vrkernels
from vrkernels import _native
from vrkernels.backends import choose_backend
from vrkernels.bench.cases import attention_case, gcn_case, path_case, relation_case
from vrkernels.bench.primitive_cases import word_walk_case
from vrkernels.bench.runner import choice_for


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda: relation_case(1, 1, 64, 49, 16, 1), "reference"),
        (lambda: relation_case(1, 1, 64, 49, 32, 1), "reference"),
        (lambda: relation_case(8, 1, 8, 49, 32, 1), "cpu"),
        (lambda: relation_case(1, 1, 8, 2, 16, 1), "cpu"),
        (lambda: gcn_case(64, 36, 4, 1, 1), "reference"),
        (lambda: gcn_case(2, 36, 4, 1, 1), "cpu"),
        (lambda: gcn_case(8, 100, 32, 40, 1), "reference"),
        (lambda: gcn_case(8, 100, 32, 4, 1), "cpu"),
        (lambda: path_case(32, 24, 2, 1, E=4), "reference"),
        (lambda: path_case(32, 24, 2, 1), "cpu"),
        (lambda: gcn_case(49, 266, 19, 3, 1), "reference"),
        (lambda: path_case(2, 82, 5, 16, E=300), "reference"),
        (lambda: path_case(2, 82, 5, 16, E=300, sparse=True), "cpu"),
        (lambda: path_case(900, 1, 3, 16, E=38), "reference"),
        (lambda: word_walk_case(64, 2, 125, 20), "reference"),
        (lambda: word_walk_case(1, 24, 64, 60), "reference"),
        (lambda: word_walk_case(128, 5, 10, 8), "cpu"),
        (lambda: attention_case(10_000, 1, 1, 1), "reference"),
        (lambda: attention_case(100, 16, 1, 2), "reference"),
        (lambda: attention_case(100, 8, 8, 4), "cpu"),
        (lambda: attention_case(2, 1, 1, 1), "cpu"),
    ],
)
def test_auto(build, expected):
    if _native.instruction_set() not in ("avx2", "avx512"):
        pytest.skip("the limits were measured on x86's wide vectors")
    with vrkernels.use_backend("auto"):
        assert choice_for(build()).backend == expected


@pytest.mark.parametrize(
    ("features", "dtype", "expected"),
    [
        ({"bfloat16", "float16", "amx"}, torch.bfloat16, "cpu"),
        ({"bfloat16", "float16", "amx"}, torch.float16, "reference"),
        ({"bfloat16", "amd"}, torch.bfloat16, "cpu"),
        ({"bfloat16"}, torch.bfloat16, "reference"),
        (set(), torch.bfloat16, "cpu"),
    ],
)
def test_products_in_16_bits_go_to_whichever_is_faster_on_the_chip(features, dtype, expected, monkeypatch):
    if not _native.cpu:
        pytest.skip("needs the CPU kernels")
    monkeypatch.setattr(_native, "features", features)
    monkeypatch.setattr(_native, "instruction_set", lambda: "avx512")
    with vrkernels.use_backend("auto"):
        assert choose_backend("lowrank_gcn", torch.device("cpu"), dtype, 1000, 512) == expected
