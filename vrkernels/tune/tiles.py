"""Searches the tile sizes of the Triton kernels that a call launches.

From the current settings it halves or doubles one value at a time. It keeps a change that is faster,
spills no more registers, and still passes the accuracy check. A *row* is one of `ops/gpu/tiles.json`:
a kernel, or a variant of one.
"""

import math
import time
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple
from unittest.mock import patch

import triton

from .. import profiles
from ..backends import BackendError, use_backend
from ..bench import accuracy, forms, measure
from ..bench.cases import Case
from ..ops.gpu import launch
from .timing import problem_of

Settings = dict[str, int]
_RANGES = {"num_warps": (1, 16), "num_stages": (1, 4), "maxnreg": (0, 0)}  # so `maxnreg` stays as it is
_SHORTEST_SIDE = 16  # of a product, which other calls of the same kernel may hold
_LONGEST_SIDE = 1024
_WORTHWHILE = 0.95  # of the best time so far


class Cost(NamedTuple):
    ms: float
    spills: int  # registers of a thread


class Outcome(NamedTuple):
    row: str
    before: Cost
    after: Cost
    tries: int
    settings: Settings


def neighbours(settings: Settings) -> Iterator[Settings]:
    for name, value in settings.items():
        low, high = _RANGES.get(name, (min(value, _SHORTEST_SIDE), _LONGEST_SIDE))
        for other in (value - 1, value + 1) if name == "num_stages" else (value * 2, value // 2):
            if low <= other <= high:
                yield settings | {name: other}


def _launches(case: Case) -> list[tuple[launch.Launch, int, dict[str, Any]]]:
    """Runs forward and backward, and lists what was launched."""
    found = []
    real = launch.Launch.__call__

    def note(run: launch.Launch, programs: int, **arguments: Any) -> None:
        found.append((run, programs, arguments))
        real(run, programs, **arguments)

    with use_backend("triton"), patch.object(launch.Launch, "__call__", note):
        accuracy.results(forms.ours(case.operator), case)
    return found


def rows_of(case: Case) -> list[str]:
    return list(dict.fromkeys(run.row for run, _, _ in _launches(case)))


def cost_of(row: str, case: Case) -> Cost:
    """Of that kernel's launches in one call."""
    try:
        calls = [
            partial(run, programs, **given) for run, programs, given in _launches(case) if run.row == row
        ]
    except BackendError:  # such tiles do not compile, or do not fit this chip
        return Cost(math.inf, 0)

    def launch_all() -> None:
        for call in calls:
            call()

    if case.device.type != "cuda":
        return Cost(measure.wall_time(launch_all, case.device)[0] * 1e3, 0)
    run: Any = calls[0].func
    spills = max(kernel.n_spills for kernel in run.compiled.values())
    # Replayed as a graph, as launching takes longer than most of these kernels run.
    return Cost(triton.testing.do_bench_cudagraph(launch_all, rep=5), spills)


def search(row: str, case: Case, deadline: float) -> Outcome:
    """Leaves the best settings in the device's loaded profile."""
    profile, _ = profiles.load(case.device)
    target = launch.target(case.device, case.dtype)

    def use(settings: Settings) -> None:
        profile.tiles.setdefault(row, {})[target] = settings
        launch.forget_launches()

    best = launch.tiles_for(row, case.device, case.dtype)
    first_cost = cost_of(row, case)
    best_cost = first_cost
    tried = [best]
    try:
        while time.monotonic() < deadline:
            candidate = next((settings for settings in neighbours(best) if settings not in tried), None)
            if candidate is None:
                break
            tried.append(candidate)
            use(candidate)
            cost = cost_of(row, case)
            is_better = cost.ms < _WORTHWHILE * best_cost.ms and cost.spills <= best_cost.spills
            if is_better and problem_of("triton", case) is None:
                best = candidate
                best_cost = cost
    finally:
        use(best)
    return Outcome(row, first_cost, best_cost, len(tried) - 1, best)
