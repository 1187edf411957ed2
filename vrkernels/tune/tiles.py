"""Searches the tile sizes of the Triton kernels that a call launches.

From the current settings it halves or doubles one value at a time. It keeps a change that is faster,
spills no more registers, and still passes the accuracy check. A *row* is one of `ops/gpu/tiles.json`:
a kernel, or a variant of one. Tiles that do not compile, such as too short a side of a product, are
passed over.
"""

import math
import time
from collections.abc import Iterator
from typing import NamedTuple

import torch
import triton

from .. import profiles
from ..backends import BackendError, use_backend
from ..bench import accuracy, forms, measure
from ..bench.cases import Case
from ..ops.gpu import launch
from .timing import problem_of

Settings = dict[str, int]
_RANGES = {"num_warps": (1, 16), "num_stages": (1, 4), "maxnreg": (0, 0)}  # so `maxnreg` stays as it is
_SIDES = 1, 1024
_WORTHWHILE = 0.95  # of the best time so far


class Slot(NamedTuple):
    """Where a launch finds its tiles. The target follows the kernel's dtype, which may not be the call's."""

    row: str
    target: str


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
        low, high = _RANGES.get(name, _SIDES)
        for other in (value - 1, value + 1) if name == "num_stages" else (value * 2, value // 2):
            if low <= other <= high:
                yield settings | {name: other}


def with_settings(tiles: profiles.Tiles, slot: Slot, settings: Settings) -> profiles.Tiles:
    return tiles | {slot.row: tiles.get(slot.row, {}) | {slot.target: settings}}


def _slot_of(run: launch.Launch) -> Slot:
    return Slot(run.row, launch.target(run.device, run.dtype))


def _calls(case: Case, tiles: profiles.Tiles) -> list[launch.Call]:
    """Runs forward and backward, and lists what was launched."""
    calls: list[launch.Call] = []
    with use_backend("triton"), launch.trying(tiles, calls):
        accuracy.results(forms.ours(case.operator), case)
    return calls


def slots_of(case: Case) -> list[Slot]:
    return list(dict.fromkeys(_slot_of(call.launch) for call in _calls(case, {})))


def cost_of(slot: Slot, case: Case, tiles: profiles.Tiles) -> Cost:
    """Of that kernel's launches in one call."""
    try:
        calls = [call for call in _calls(case, tiles) if _slot_of(call.launch) == slot]
    except BackendError:  # such tiles do not compile, or do not fit this chip
        return Cost(math.inf, 0)
    if not calls:  # with such tiles the call takes another kernel
        return Cost(math.inf, 0)

    def launch_all() -> None:
        for run, programs, arguments in calls:
            run(programs, **arguments)

    if case.device.type != "cuda":
        return Cost(measure.wall_time(launch_all, case.device)[0] * 1e3, 0)
    spills = max(kernel.n_spills for call in calls for kernel in call.launch.compiled.values())
    torch.cuda.synchronize(case.device)  # the timing takes another stream, which does not wait for ours
    # Replayed as a graph, as launching takes longer than most of these kernels run.
    return Cost(triton.testing.do_bench_cudagraph(launch_all, rep=2, return_mode="median"), spills)


def _is_right(cases: list[Case], tiles: profiles.Tiles) -> bool:
    with launch.trying(tiles):
        return all(problem_of("triton", case) is None for case in cases)


def search(slot: Slot, cases: list[Case], tiles: profiles.Tiles, deadline: float) -> Outcome:
    """Times the first case, with the other kernels on `tiles`. The result is right on every case."""
    usual, *others = cases
    run = next(call.launch for call in _calls(usual, tiles) if _slot_of(call.launch) == slot)
    with launch.trying(tiles):
        best = launch.tiles_for(run.row, run.device, run.dtype)
    steps = [(best, cost_of(slot, usual, tiles))]  # each is faster than the one before
    tried = [best]
    while time.monotonic() < deadline:
        best, best_cost = steps[-1]
        candidate = next((settings for settings in neighbours(best) if settings not in tried), None)
        if candidate is None:
            break
        tried.append(candidate)
        on_trial = with_settings(tiles, slot, candidate)
        cost = cost_of(slot, usual, on_trial)
        is_better = cost.ms < _WORTHWHILE * best_cost.ms and cost.spills <= best_cost.spills
        if is_better and _is_right([usual], on_trial):
            steps.append((candidate, cost))
    # Each other case compiles anew, so they try only the winner, and its forerunners if that fails.
    while len(steps) > 1 and not _is_right(others, with_settings(tiles, slot, steps[-1][0])):
        steps.pop()
    best, best_cost = steps[-1]
    return Outcome(slot.row, steps[0][1], best_cost, len(tried) - 1, best)
