"""Builds, tests and times everything on a GPU, offline and within a time limit.

It needs PyTorch, Triton, NumPy, pytest and a compiler, and names whatever it skips for want of more.
It stops unless both GPU backends start. After that, a stage that fails does not stop the others.
The archive holds a log of each stage, `summary.json`, and the benchmark's JSON.
"""

import argparse
import contextlib
import dataclasses
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parent.parent
HUGE_TEST = "tests/vrkernels/gpu/test_device.py::test_a_tensor_past_two_to_the_31_elements"
NOT_INSTALLED = "is not installed"  # how tests/support/bare_machine.py ends its reasons

# A forced backend raises, with the reason, if it cannot run.
START_BACKENDS = """
import sys, torch, vrkernels

def draw(backend, device):
    with vrkernels.use_backend(backend):
        generator = torch.Generator().manual_seed(0)
        return vrkernels.sample_subsets(9, [4], 2, generator=generator, device=device).cpu()

device, *backends = sys.argv[1:]
if device == "cuda" and not torch.cuda.is_available():
    sys.exit("PyTorch sees no GPU")
for backend in backends:
    assert torch.equal(draw(backend, device), draw("reference", "cpu")), f"{backend} is wrong"
    print(f"{backend} starts")
"""


class Stage(NamedTuple):
    name: str
    arguments: list[str]  # of Python
    environment: dict[str, str] | None = None
    wrapper: tuple[str, ...] = ()
    skip_reason: str | None = None
    needs_extras: bool = False  # so all of its tests may be skipped for packages that are not installed


@dataclass
class Verdict:
    result: Literal["passed", "failed", "out of time", "skipped"]
    detail: str = ""
    seconds: int = 0
    failed_tests: list[str] = field(default_factory=list)
    skipped_tests: dict[str, list[str]] = field(default_factory=dict)  # by reason


Plan = list[tuple[float, list[Stage]]]


def _is_installed(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


def build_stage() -> Stage:
    missing = [package for package in ("setuptools", "pybind11") if not _is_installed(package)]
    missing += [] if shutil.which("ninja") else ["ninja"]
    is_built = all(any(ROOT.glob(f"vrkernels/{extension}.*.so")) for extension in ("_cpu", "_cuda"))
    reason = f"{missing[0]} {NOT_INSTALLED}, and the extensions are built" if missing and is_built else None
    # Only a strict build fails when nvcc does. Another compiler's warnings are no reason to fail.
    strict = {"VRKERNELS_STRICT_BUILD": "1", "CPPFLAGS": f"{os.environ.get('CPPFLAGS', '')} -w"}
    return Stage("build", ["setup.py", "build_ext", "--inplace"], strict, skip_reason=reason)


def pytest_arguments(*selection: str) -> list[str]:
    # The project's own options need xdist.
    options = ["-q", "--tb=short", "-o", "addopts=", "--continue-on-collection-errors"]
    plugins = ["-p", "no:cacheprovider", "-p", "tests.support.bare_machine"]
    return ["-m", "pytest", *options, *plugins, *selection]


def _sanitizer_stage(rehearse: bool) -> Stage:
    tests = "tests/vrkernels/ops/test_accuracy.py::test_each_dtype"
    if rehearse:
        return Stage("sanitizer", pytest_arguments(tests, "-k", "bfloat16 and path"))
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    tool = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=toolkit)
    return Stage(
        "sanitizer",
        pytest_arguments(tests, "-m", "gpu", "-k", "bfloat16 and not reference"),
        # Without PyTorch's pooled allocator, the sanitizer sees each tensor's own bounds.
        {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"},
        wrapper=(str(tool), "--error-exitcode", "1"),
        skip_reason=None if tool else f"compute-sanitizer {NOT_INSTALLED}",
    )


def _test_stages(rehearse: bool) -> list[Stage]:
    workers = min(10, (os.cpu_count() or 1) - 4)
    parallel = ["-n", str(workers)] if workers > 1 and _is_installed("xdist") else []
    of_library = ["-k", "each_dtype and path"] if rehearse else ["-m", "gpu"]
    of_zoo = ["-k", "literal_forms"] if rehearse else ["-m", "gpu"]
    library = pytest_arguments("tests/vrkernels", "--deselect", HUGE_TEST, *of_library, *parallel)
    zoo = pytest_arguments("tests", "--ignore", "tests/vrkernels", *of_zoo)
    few_examples = {"VRKERNELS_EXAMPLES": "3"}  # each new width compiles new kernels
    return [Stage("tests", library, few_examples), Stage("zoo", zoo, needs_extras=True)]


def plan(folder: Path, rehearse: bool) -> Plan:
    """Groups of stages that run together, each with the share of the time by which it must end."""

    def bench(name: str, *flags: str) -> Stage:
        where = ["--device", "cpu", "--cases", "path-clevr"] if rehearse else ["--device", "cuda"]
        report = str(folder / f"{name}.json")
        return Stage(name, ["-m", "vrkernels", "bench", *flags, *where, "--json", report])

    device_and_backends = ["cpu", "cpu"] if rehearse else ["cuda", "triton", "cuda"]
    backends = Stage("backends", ["-c", START_BACKENDS, *device_and_backends])
    compiled = "--dtype", "bfloat16", "--compiled"
    warm_ups = [
        bench(f"warm-up-{family}", *compiled, "--rounds", "1", "--cases", f"{family}-*")
        for family in (("path",) if rehearse else ("crn", "gcn", "binding", "path", "kg"))
    ]
    # These fill the GPU's memory, so they run after the other tests.
    huge = [] if rehearse else [Stage("huge", pytest_arguments(HUGE_TEST))]
    return [
        (0.25, [build_stage()]),
        (0.35, [backends, Stage("info", ["-m", "vrkernels", "info"])]),
        (0.6, [*_test_stages(rehearse), *warm_ups]),
        (0.72, [*huge, _sanitizer_stage(rehearse)]),
        (0.9, [bench("gpu-bfloat16", *compiled)]),
        (1.0, [bench("gpu-float32")]),
    ]


def _run_until(command: list[str], environment: dict[str, str], log: Path, deadline: float) -> int | None:
    """The exit status, or None if the time ran out."""
    with log.open("wb") as file:
        process = subprocess.Popen(
            command, cwd=ROOT, env=environment, stdout=file, stderr=file, start_new_session=True
        )
    try:
        return process.wait(max(1, deadline - time.monotonic()))
    except subprocess.TimeoutExpired:
        process.send_signal(signal.SIGINT)  # pytest then reports the failures so far
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(4)
        return None
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def _judge_tests(stage: Stage, status: int | None, report: Path) -> Verdict:
    """pytest's own status is 0 even if it skipped every test, so its report decides."""
    verdict = Verdict("failed")
    passed = 0
    for test in ElementTree.parse(report).iter("testcase") if report.exists() else ():
        name = "::".join(filter(None, (test.get("classname"), test.get("name"))))
        skip = test.find("skipped")
        if test.find("failure") is not None or test.find("error") is not None:
            verdict.failed_tests.append(name)
        elif skip is not None:
            reason = skip.get("message", "")
            if reason == "collection skipped":  # of a whole file; the text is (path, line, reason)
                reason = (skip.text or "").rpartition("Skipped: ")[2].rstrip("'\")")
            verdict.skipped_tests.setdefault(reason, []).append(name)
        elif name:  # an interrupted test leaves a nameless entry
            passed += 1
    skipped = sum(map(len, verdict.skipped_tests.values()))
    verdict.detail = f"{passed} passed, {len(verdict.failed_tests)} failed, {skipped} skipped"
    lacks_packages = any(reason.endswith(NOT_INSTALLED) for reason in verdict.skipped_tests)
    if status is None:
        verdict.result = "out of time"
    elif status not in (0, 5):  # 5 is for no tests
        verdict.detail += f"; exit status {status}"
    elif passed:
        verdict.result = "passed"
    elif stage.needs_extras and lacks_packages:
        verdict.result = "skipped"
    else:
        verdict.detail += "; nothing was tested"
    return verdict


def run_stage(stage: Stage, folder: Path, deadline: float) -> Verdict:
    if stage.skip_reason:
        return Verdict("skipped", stage.skip_reason)
    began = time.monotonic()
    log = folder / f"{stage.name}.log"
    report = folder / f"{stage.name}.xml"
    runs_tests = stage.arguments[:2] == ["-m", "pytest"]
    command = [*stage.wrapper, sys.executable, *stage.arguments]
    command += [f"--junitxml={report}"] if runs_tests else []
    environment = {**os.environ, "PYTHONUNBUFFERED": "1", **(stage.environment or {})}
    status = _run_until(command, environment, log, deadline)
    if runs_tests:
        verdict = _judge_tests(stage, status, report)
    elif status is None:
        verdict = Verdict("out of time")
    elif status:
        verdict = Verdict("failed", log.read_text(errors="replace").strip().rpartition("\n")[2])
    else:
        verdict = Verdict("passed")
    verdict.seconds = round(time.monotonic() - began)
    return verdict


def _print_verdict(name: str, verdict: Verdict) -> None:
    def few(tests: list[str], most: int) -> str:
        rest = f" and {len(tests) - most} more" if len(tests) > most else ""
        return ", ".join(tests[:most]) + rest

    print(f"{name:16}{verdict.seconds:4} s  {verdict.result:12}{verdict.detail}".rstrip())
    if verdict.failed_tests:
        print(f"    failed: {few(verdict.failed_tests, 10)}")
    for reason, tests in verdict.skipped_tests.items():
        print(f"    skipped ({reason}): {few(tests, 2)}")
    sys.stdout.flush()


def _write_archive(archive: Path, folder: Path, verdicts: dict[str, Verdict]) -> None:
    summary = {name: dataclasses.asdict(verdict) for name, verdict in verdicts.items()}
    (folder / "summary.json").write_text(json.dumps(summary, indent=1) + "\n")
    with tarfile.open(archive, "w:gz") as file:
        file.add(folder, "gpu-check")


def _run_plan(groups: Plan, folder: Path, options: argparse.Namespace) -> dict[str, Verdict]:
    began = time.monotonic()
    verdicts: dict[str, Verdict] = {}
    must_stop = False
    for share, group in groups:
        deadline = began + share * options.minutes * 60
        runs = {}
        with ThreadPoolExecutor(len(group)) as pool:
            for stage in group:
                if must_stop:
                    stage = stage._replace(skip_reason="the backends did not start")
                elif options.only and stage.name not in (*options.only, "backends"):
                    stage = stage._replace(skip_reason="--only leaves it out")
                runs[stage.name] = pool.submit(run_stage, stage, folder, deadline)
        for name, run in runs.items():
            verdicts[name] = run.result()
            _print_verdict(name, verdicts[name])
        if "backends" in runs:
            must_stop = verdicts["backends"].result != "passed" and not options.keep_going
        _write_archive(options.archive, folder, verdicts)  # so that a run cut short keeps what it has
    return verdicts


def _conclusion(verdicts: dict[str, Verdict], only: list[str] | None) -> tuple[bool, str]:
    failed = [name for name, verdict in verdicts.items() if verdict.result not in ("passed", "skipped")]
    skipped = [name for name, verdict in verdicts.items() if verdict.result == "skipped"]
    if failed:
        return False, f"Failed: {', '.join(failed)}"
    if only and set(only) <= set(skipped):
        return False, "Failed: no stage that was asked for could run"
    return True, f"Passed, without {', '.join(skipped)}" if skipped else "Passed"


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    default_archive = ROOT / "build" / "gpu-check" / "gpu-check.tar.gz"
    parser.add_argument("--archive", type=Path, default=default_archive, help="default: %(default)s")
    parser.add_argument("--minutes", type=float, default=7.8, help="default: %(default)s")
    parser.add_argument("--only", nargs="+", metavar="STAGE", help="these, and always `backends`")
    parser.add_argument("--keep-going", action="store_true", help="even if a backend does not start")
    parser.add_argument("--rehearse", action="store_true", help="a short run on the CPU")
    options = parser.parse_args(arguments)
    if options.archive.is_dir():
        parser.error(f"--archive takes a file, and {options.archive} is a folder")
    with tempfile.TemporaryDirectory() as folder:
        groups = plan(Path(folder), options.rehearse)
        names = [stage.name for _, group in groups for stage in group]
        if unknown := [name for name in options.only or () if name not in names]:
            parser.error(f"there is no stage {unknown[0]}; choose from {', '.join(names)}")
        options.archive.parent.mkdir(parents=True, exist_ok=True)
        verdicts = _run_plan(groups, Path(folder), options)
    has_passed, conclusion = _conclusion(verdicts, options.only)
    rehearsal = " This was a rehearsal: no GPU was tested." if options.rehearse else ""
    print(f"{conclusion}.{rehearsal} Logs and results are in {options.archive}")
    return int(not has_passed)


if __name__ == "__main__":
    sys.exit(main())
