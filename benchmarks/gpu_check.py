"""Builds, tests and times everything on a GPU, offline and within a time limit.

A stage that fails or runs out of time does not stop the others. The folder ends up with a log of
each, `summary.json`, and the benchmark's JSON for `benchmarks/results/`.
"""

import argparse
import contextlib
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parent.parent
_HUGE = "two_to_the_31"  # these fill the GPU's memory, so they run alone


class Stage(NamedTuple):
    name: str
    arguments: list[str]  # of Python
    environment: dict[str, str] | None = None
    wrapper: tuple[str, ...] = ()


def _bench(out: Path, name: str, rehearse: bool, *flags: str) -> Stage:
    where = ["--device", "cpu", "--cases", "path-clevr"] if rehearse else ["--device", "cuda"]
    command = ["-m", "vrkernels", "bench", *flags, *where, "--json", str(out / f"{name}.json")]
    return Stage(name, command)


def plan(out: Path, rehearse: bool) -> list[tuple[float, list[Stage]]]:
    """Groups of stages that run together, each with the share of the time by which it must end."""
    pytest = ["-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
    marked = [*pytest, "-k", "each_dtype and path"] if rehearse else [*pytest, "-m", "gpu"]
    workers = ["-n", str(max(1, min(10, (os.cpu_count() or 1) - 4)))]
    workers = workers if importlib.util.find_spec("xdist") else []
    device_tests = "tests/vrkernels/gpu/test_device.py"
    huge = f"{device_tests}::test_a_tensor_past_{_HUGE}_elements"
    tests = [*marked, *workers, "tests/vrkernels", "--deselect", huge]
    checked = [*marked, "tests/vrkernels/ops/test_accuracy.py::test_each_dtype"]
    checked += [] if rehearse else ["-k", "bfloat16 and not reference"]
    sanitizer = () if rehearse else ("compute-sanitizer", "--error-exitcode", "1")
    few_examples = {"VRKERNELS_EXAMPLES": "3"}  # each new width compiles new kernels
    compiled = "--dtype", "bfloat16", "--compiled"
    warm_ups = [
        _bench(out / "warm-up", cases, rehearse, *compiled, "--rounds", "1", "--cases", f"{cases}-*")
        for cases in (("path",) if rehearse else ("crn", "gcn", "binding", "path"))
    ]
    # Without PyTorch's pooled allocator, the sanitizer sees each tensor's own bounds.
    unpooled = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    return [
        (0.2, [Stage("build", ["setup.py", "build_ext", "--inplace"])]),
        (0.25, [Stage("info", ["-m", "vrkernels", "info"])]),
        (0.6, [Stage("tests", tests, few_examples), *warm_ups]),
        (0.72, [Stage("huge", [*pytest, huge]), Stage("sanitizer", checked, unpooled, sanitizer)]),
        (0.9, [_bench(out, "gpu-bfloat16", rehearse, *compiled)]),
        (1.0, [_bench(out, "gpu-float32", rehearse)]),
    ]


def run_stage(stage: Stage, out: Path, deadline: float) -> dict[str, Any]:
    began = time.monotonic()
    log = out / f"{stage.name}.log"
    if stage.wrapper and not shutil.which(stage.wrapper[0]):
        return {"result": f"{stage.wrapper[0]} is not on the PATH", "seconds": 0}
    with log.open("wb") as file:
        process = subprocess.Popen(
            [*stage.wrapper, sys.executable, *stage.arguments],
            cwd=ROOT,
            env={**os.environ, "PYTHONUNBUFFERED": "1", **(stage.environment or {})},
            stdout=file,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        try:
            result = "failed" if process.wait(max(1, deadline - began)) else "passed"
        except subprocess.TimeoutExpired:
            result = "out of time"
            process.send_signal(signal.SIGINT)  # pytest then reports the failures so far
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(4)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    return {"result": result, "seconds": round(time.monotonic() - began)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=ROOT / "build" / "gpu-check", metavar="DIR")
    parser.add_argument("--minutes", type=float, default=7.8, help="default: %(default)s")
    parser.add_argument("--only", nargs="+", metavar="STAGE", help="names from summary.json")
    parser.add_argument("--rehearse", action="store_true", help="a short run of each, on the CPU")
    options = parser.parse_args()
    out = options.out.resolve()
    began = time.monotonic()
    summary = {}
    out.mkdir(parents=True, exist_ok=True)
    for share, group in plan(out, options.rehearse):
        stages = [stage for stage in group if not options.only or stage.name in options.only]
        with ThreadPoolExecutor(len(group)) as pool:
            deadline = began + share * options.minutes * 60
            runs = {stage.name: pool.submit(run_stage, stage, out, deadline) for stage in stages}
        for name, run in runs.items():
            summary[name] = run.result()
            print(f"{name:14}{summary[name]['seconds']:4} s  {summary[name]['result']}", flush=True)
        (out / "summary.json").write_text(json.dumps(summary, indent=1) + "\n")
    print(f"Logs and results are in {out}")
    return int(any(stage["result"] != "passed" for stage in summary.values()))


if __name__ == "__main__":
    sys.exit(main())
