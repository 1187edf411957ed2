"""`benchmarks/gpu_check.py` cannot pass without testing. Nothing here needs a GPU."""

import json
import os
import sys
import tarfile
import time

import pytest

from benchmarks import gpu_check
from benchmarks.gpu_check import Stage

pytestmark = pytest.mark.slow  # nearly all start processes

PASSES = "def test_passes(): pass\n"
SKIPS = "import pytest\ndef test_skips(): pytest.skip('needs a GPU')\n"
FAILS = "def test_fails(): assert False\n"
NEEDS_A_PACKAGE = "import no_such_package\n"
# Python then behaves as if these were not installed.
BARE_MACHINE = """
import sys
for name in "hypothesis xdist scipy tqdm accelerate msgspec PIL h5py pybind11 setuptools".split():
    sys.modules[name] = None
"""


def judge(folder, *sources, **options):
    """The verdict on a stage that runs these test files."""
    for index, source in enumerate(sources):
        (folder / f"test_{index}.py").write_text(source)
    no_plugins = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    arguments = gpu_check.pytest_arguments(str(folder), f"--rootdir={folder}")
    stage = Stage("tests", arguments, no_plugins, **options)
    return gpu_check.run_stage(stage, folder, time.monotonic() + 300)


def script(name, code="pass", **options):
    return Stage(name, ["-c", code], **options)


@pytest.fixture
def check(tmp_path, monkeypatch):
    """Runs the command on these stages, or on the real ones. Gives its status and the archive's summary."""

    def check(*flags, stages=None):
        if stages:
            monkeypatch.setattr(gpu_check, "plan", lambda *_: [(1.0, [stage]) for stage in stages])
        archive = tmp_path / "out" / "check.tar.gz"
        status = gpu_check.main(["--archive", str(archive), *flags])
        assert list(archive.parent.iterdir()) == [archive]
        with tarfile.open(archive) as file:
            assert "gpu-check/backends.log" in file.getnames()
            return status, json.load(file.extractfile("gpu-check/summary.json"))

    return check


def results(summary):
    return [stage["result"] for stage in summary.values()]


@pytest.mark.parametrize(
    ("source", "needs_extras", "result"),
    [
        ("", False, "failed"),
        (SKIPS, False, "failed"),
        (SKIPS, True, "failed"),
        (PASSES + FAILS, False, "failed"),
        (NEEDS_A_PACKAGE, False, "failed"),
        (NEEDS_A_PACKAGE, True, "skipped"),
        ("import benchmarks.no_such_module\n", True, "failed"),
    ],
)
def test_a_stage_of_tests_needs_a_pass_and_no_failure(tmp_path, source, needs_extras, result):
    assert judge(tmp_path, source, needs_extras=needs_extras).result == result


def test_each_skip_is_named_with_its_reason(tmp_path):
    imports_late = "def test_imports(): import another_package\n"
    verdict = judge(tmp_path, PASSES + SKIPS + imports_late, NEEDS_A_PACKAGE)
    assert verdict.result == "passed"
    assert verdict.skipped_tests == {
        "needs a GPU": ["test_0::test_skips"],
        "another_package is not installed": ["test_0::test_imports"],
        "no_such_package is not installed": ["test_1"],
    }


def test_a_wrapper_that_objects_fails_passing_tests(tmp_path):
    assert judge(tmp_path, PASSES, wrapper=("sh", "-c", '"$@"; exit 1', "sh")).result == "failed"


def test_nothing_runs_unless_the_backends_start(check):
    stages = [script("backends", "raise SystemExit('no Triton')"), script("later")]
    status, summary = check("--only", "later", stages=stages)
    assert (status, results(summary)) == (1, ["failed", "skipped"])
    assert summary["backends"]["detail"] == "no Triton"
    status, summary = check("--keep-going", stages=stages)
    assert (status, results(summary)) == (1, ["failed", "passed"])


def test_a_failed_or_late_stage_fails_the_check_and_stops_no_other(check):
    status, summary = check(stages=[script("backends"), script("wrong", "1 / 0"), script("later")])
    assert (status, results(summary)) == (1, ["passed", "failed", "passed"])
    endless = script("endless", "import signal; signal.pause()")
    status, summary = check("--minutes", "0", "--keep-going", stages=[script("backends"), endless])
    assert (status, summary["endless"]["result"]) == (1, "out of time")


def test_a_skipped_stage_is_named_and_cannot_pass_alone(check, capsys):
    stages = [script("backends"), script("sanitizer", skip_reason="no such tool")]
    assert check(stages=stages)[0] == 0
    printed = capsys.readouterr().out
    assert "no such tool" in printed
    assert "Passed, without sanitizer" in printed
    assert check("--only", "sanitizer", stages=stages)[0] == 1


def test_an_unknown_stage_is_refused(check, capsys):
    with pytest.raises(SystemExit):
        check("--only", "test")
    assert "there is no stage test;" in capsys.readouterr().err


def test_the_build_is_skipped_only_without_its_tools_and_with_both_extensions(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu_check, "ROOT", tmp_path)
    monkeypatch.setitem(sys.modules, "pybind11", None)
    (tmp_path / "vrkernels").mkdir()
    (tmp_path / "vrkernels/_cpu.abi.so").touch()
    assert gpu_check.build_stage().skip_reason is None
    (tmp_path / "vrkernels/_cuda.abi.so").touch()
    assert "pybind11" in gpu_check.build_stage().skip_reason


def test_a_failed_nvcc_fails_the_build(tmp_path, monkeypatch):
    """The real setup.py, on sources that are empty."""
    pytest.importorskip("pybind11")
    pytest.importorskip("setuptools", minversion="77")
    (tmp_path / "setup.py").write_bytes((gpu_check.ROOT / "setup.py").read_bytes())
    for name in ("csrc/call.cpp", "vrkernels/__init__.py"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()
    (tmp_path / "setup.cfg").write_text("[options]\npackages = vrkernels\n")
    (tmp_path / "nvcc").write_text("#!/bin/sh\necho broken nvcc\nexit 1\n")
    (tmp_path / "nvcc").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(gpu_check, "ROOT", tmp_path)
    verdict = gpu_check.run_stage(gpu_check.build_stage(), tmp_path, time.monotonic() + 300)
    assert (verdict.result, verdict.detail) == ("failed", "broken nvcc")


def test_it_fails_without_a_gpu(check, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    status, summary = check("--only", "tests")
    assert (status, summary["backends"]["detail"]) == (1, "PyTorch sees no GPU")


def test_a_machine_with_only_the_bare_packages_runs_the_tests(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(BARE_MACHINE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    chosen = "(test_each_dtype or test_any_shape_stride) and reference and subset_gather"
    stage = Stage("tests", gpu_check.pytest_arguments("tests", "-k", chosen))
    verdict = gpu_check.run_stage(stage, tmp_path, time.monotonic() + 300)
    assert verdict.result == "passed", (tmp_path / "tests.log").read_text()
    assert {"hypothesis is not installed", "scipy is not installed"} <= verdict.skipped_tests.keys()
