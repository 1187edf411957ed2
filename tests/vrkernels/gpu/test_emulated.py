"""The Triton kernels, as compiled for an H100, give right results through the real launch path.

They also stay within their tensors, and do not race. `tests/emulator/families.py` lists the calls.
"""

import importlib
import inspect
import pkgutil

import pytest
import torch

import vrkernels
from tests.emulator import families, inspection, verification
from tests.emulator.families import FAMILIES


def on_kernels_of(dtype):
    """Tests of one group go to one process, so that no two compile the same kernels."""
    return [pytest.mark.slow, pytest.mark.compiles, pytest.mark.xdist_group(f"emulated {dtype}")]


def each_of(*dtypes):
    marked = [pytest.param(getattr(torch, name), marks=on_kernels_of(name), id=name) for name in dtypes]
    return pytest.mark.parametrize("dtype", marked)


@each_of("float32", "bfloat16", "float16")
@pytest.mark.parametrize("operator", FAMILIES)
def test_outputs_and_gradients(emulator, operator, dtype):
    outcomes = emulator.call(verification.verify_operator, operator, dtype)
    assert outcomes, f"{operator} has only thorough families"
    if problems := verification.problems(outcomes):
        pytest.fail("\n".join([f"{operator} in {dtype}:", *problems]), pytrace=False)


def attention_problem(precision, dtype):
    torch.manual_seed(0)
    case = families.call_of(FAMILIES["additive_attention"][0], 17).to(dtype=dtype)
    before = torch.backends.cuda.matmul.fp32_precision
    torch.backends.cuda.matmul.fp32_precision = precision
    try:
        return verification.verify("", case).problem
    finally:
        torch.backends.cuda.matmul.fp32_precision = before


@each_of("float32")
def test_float32_loses_accuracy_only_while_tf32_is_on(emulator, dtype):
    """The emulated tensor cores drop the same bits as real ones."""
    assert "times the allowed error" in emulator.call(attention_problem, "tf32", dtype)
    assert emulator.call(attention_problem, "ieee", dtype) == ""


def test_every_public_operator_has_a_family():
    public = filter(inspect.isfunction, (getattr(vrkernels, name) for name in vrkernels.__all__))
    operators = {
        each.__name__ for each in public if getattr(each, "__module__", "").startswith("vrkernels.ops")
    }
    assert operators == {each[0].build(1).operator for each in FAMILIES.values()} == FAMILIES.keys()


def kernels_never_launched(operators, dtype):
    """With the variants that have tiles of their own."""
    from vrkernels.ops.gpu import launch

    for module in pkgutil.walk_packages(vrkernels.ops.__path__, "vrkernels.ops."):
        importlib.import_module(module.name)  # which lists its kernels
    calls = [case for operator in operators for _, case in families.calls(operator, dtype)]
    rows = {record.row for case in calls for record in inspection.trace(case).launches}
    launched = rows | {row.partition("/")[0] for row in rows}
    return sorted({*launch.KERNELS, *launch.TILES} - launched)


@each_of("float32")
def test_every_kernel_has_an_emulated_call(emulator, dtype):
    missing = emulator.call(kernels_never_launched, list(FAMILIES), dtype)
    assert not missing, f"add calls to tests/emulator/families.py that launch {missing}"
    assert "pool_forward" in emulator.call(kernels_never_launched, ["sample_subsets"], dtype)


def kernels_by_length(operator, lengths, dtype):
    """For each length, the rows of tiles.json that it launches, each with its compiled file."""
    found = {}
    for length in lengths:
        case = families.call_of(FAMILIES[operator][0], length).to(dtype=dtype)
        found[length] = {(record.row, record.ptx) for record in inspection.trace(case).launches}
    return found


@each_of("float32")
@pytest.mark.parametrize("operator", FAMILIES)
def test_lengths_and_batches_compile_nothing_new(emulator, operator, dtype):
    """Triton would specialise on 1, and on multiples of 16."""
    launched = emulator.call(kernels_by_length, operator, (3, 1, 16), dtype)
    new = {length: sorted(row for row, _ in launched[length] - launched[3]) for length in (1, 16)}
    assert new == {1: [], 16: []}
