"""Sweeps the Triton kernels' tile sizes on this GPU, and writes the table that launchers read.

From the current settings it halves and doubles one value at a time, and keeps a change that is
faster, still accurate, and spills no registers.
"""

import argparse
import fnmatch
import json
import os
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import triton

import vrkernels
from vrkernels.bench import cases, measure, runner
from vrkernels.bench.accuracy import results
from vrkernels.ops.gpu import launch

Settings = dict[str, int]
_RANGES = {"num_warps": (1, 16), "num_stages": (1, 5), "UNROLL": (1, 8)}
_TILE_RANGE = 16, 256
_FIXED = "PRECISION", "maxnreg", "enable_fp_fusion"
_WORTHWHILE = 0.97  # of the best time so far


def neighbours(settings: Settings) -> Iterator[Settings]:
    for name, value in settings.items():
        low, high = _RANGES.get(name, _TILE_RANGE)
        for other in (value - 1, value + 1) if name == "num_stages" else (value // 2, value * 2):
            if low <= other <= high:
                yield {**settings, name: other}


def _launches(case: cases.Case) -> list[tuple[launch.Launch, int, dict[str, Any]]]:
    """Runs forward and backward, and lists what was launched."""
    found, real = [], launch.Launch.__call__

    def note(self: launch.Launch, programs: int, **arguments: Any) -> None:
        found.append((self, programs, arguments))
        real(self, programs, **arguments)

    with patch.object(launch.Launch, "__call__", note):
        results(getattr(vrkernels, case.operator), case)
    return found


def _time(kernel: str, calls: list[cases.Case]) -> float:
    """Milliseconds in that kernel over all the calls, or infinity if it is unusable."""
    total = 0.0
    try:
        mine = [made for case in calls for made in _launches(case) if made[0].kernel.name == kernel]
    except (triton.TritonError, RuntimeError):  # too large for this chip
        return torch.inf
    for run, programs, arguments in mine:
        again = partial(run.kernel.jit[(programs,)], **arguments, **run.settings)
        if run.device.type != "cuda":
            total += measure.wall_time(again, run.device)[0] * 1e3
        elif again().n_spills:
            return torch.inf
        else:
            total += triton.testing.do_bench_cudagraph(again, rep=5)
    return total


def tune(kernel: str, key: str, calls: list[cases.Case], deadline: float) -> None:
    like = next(iter(calls[0].leaves.values()))
    settings = launch.KERNELS[kernel].on(like).settings
    best = {name: value for name, value in settings.items() if name not in _FIXED}
    first = best_time = _time(kernel, calls)
    tried = [best]
    while time.monotonic() < deadline:
        if (candidate := next((s for s in neighbours(best) if s not in tried), None)) is None:
            break
        tried.append(candidate)
        launch.TILES[kernel][key] = candidate
        took = _time(kernel, calls)
        if took < _WORTHWHILE * best_time and all(runner.check(case)[1] <= 1 for case in calls):
            best, best_time = candidate, took
    launch.TILES[kernel][key] = best
    print(f"{kernel}: {first:.3f} to {best_time:.3f} ms in {len(tried)} tries, {best}", flush=True)


def _write(path: Path) -> None:
    rows = ",\n".join(f'  "{name}": {json.dumps(row)}' for name, row in launch.TILES.items())
    path.write_text(f'{{\n "format_version": 1,\n "kernels": {{\n{rows}\n }}\n}}\n')


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", choices=("bfloat16", "float32"), default="bfloat16")
    parser.add_argument("--kernels", default="*", metavar="PATTERN")
    parser.add_argument("--minutes", type=float, default=7, help="default: %(default)s")
    parser.add_argument("--out", type=Path, default=launch.TILES_FILE, metavar="FILE")
    options = parser.parse_args()
    end, dtype = time.monotonic() + 60 * options.minutes, getattr(torch, options.dtype)
    if os.environ.get("TRITON_INTERPRET") == "1":  # a rehearsal
        if options.out == launch.TILES_FILE or dtype != torch.float32:
            parser.error("the interpreter needs --dtype float32, and another --out")
        device, calls = torch.device("cpu"), [cases.gcn_case(1, 3, 16, 1, 1)]
    elif torch.cuda.is_available():
        device, calls = torch.device("cuda", 0), [cases.build_case(name) for name in cases.CASES]
    else:
        parser.error("this needs a GPU, or TRITON_INTERPRET=1 to rehearse")

    key, users = (f"{launch.architecture(device)}/{8 * dtype.itemsize}", dict[str, list[cases.Case]]())
    with vrkernels.use_backend("triton"):
        for case in (call.to(device, dtype) for call in calls):
            for name in sorted({made[0].kernel.name for made in _launches(case)}):
                users.setdefault(name, []).append(case)
        chosen = fnmatch.filter(users, options.kernels)
        for done, kernel in enumerate(chosen):
            now = time.monotonic()
            tune(kernel, key, users[kernel], now + (end - now) / (len(chosen) - done))
            _write(options.out)


if __name__ == "__main__":
    main()
