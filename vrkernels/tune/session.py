"""One run of `vrkernels tune`: backends, then tiles, then backends again where tiles changed."""

import copy
import itertools
import time
from typing import Any, NamedTuple

import torch
from tqdm import tqdm

from .. import profiles
from ..backends.shipped import dtype_name
from ..bench.cases import Case
from ..bench.command import as_pairs
from ..bench.custom import operator_case
from ..ops.fallback import is_out_of_memory
from . import shapes, timing

# The shares of the time by which the first two phases end, on a GPU.
_BACKENDS_END = 0.55
_TILES_END = 0.9


class Job(NamedTuple):
    operator: str
    dtype: torch.dtype
    settings: shapes.Settings

    def __str__(self) -> str:
        return f"{self.operator} {dtype_name(self.dtype)} {as_pairs(self.settings)}"


class Session:
    """Measures each operator's `calls` in those dtypes, and starts no measurement after `seconds`."""

    def __init__(
        self,
        device: torch.device,
        calls: dict[str, list[shapes.Settings]],
        dtypes: list[torch.dtype],
        seconds: float,
    ) -> None:
        self.device = device
        self.seconds = seconds
        self.began = time.monotonic()
        # By operator and dtype, then by shape.
        self.timings: dict[tuple[str, str], dict[str, profiles.Timing]] = {}
        self.tiles = profiles.load(device)[0].tiles
        self.skipped: list[str] = []
        self.outcomes: list[tuple[str, Any]] = []  # a dtype's name, and a `tiles.Outcome`
        self.tunes_tiles = "triton" in timing.backends_for("soft_path", device, torch.float32)

        # The sampler's only dtype is that of its result.
        subjects = dict.fromkeys(
            (name, torch.int32 if name == "sample_subsets" else dtype) for dtype in dtypes for name in calls
        )
        series = [
            [Job(operator, dtype, settings) for settings in calls[operator]] for operator, dtype in subjects
        ]
        # The operators take turns, so that each has been measured if time runs out.
        self.jobs = [job for turn in itertools.zip_longest(*series) for job in turn if job]

    def deadline(self, share: float) -> float:
        return self.began + share * self.seconds

    def case_of(self, job: Job) -> Case:
        return operator_case(job.operator, job.settings).to(self.device, job.dtype)

    def time_job(self, job: Job) -> None:
        key = job.operator, dtype_name(job.dtype)
        shape = as_pairs(job.settings)
        found = timing.time_backends(self.case_of(job), shape)
        earlier = self.timings.setdefault(key, {}).get(shape)
        if earlier is None or not earlier["problems"]:  # a fault stays on record
            self.timings[key][shape] = found

    def time_backends(self, jobs: list[Job], deadline: float) -> list[str]:
        """Returns what it left out."""
        skipped = []
        for job in tqdm(jobs, "backends", unit="shape", leave=False):
            if time.monotonic() > deadline:
                skipped.append(f"{job}: out of time")
                continue
            try:
                self.time_job(job)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                skipped.append(f"{job}: out of memory")
        return skipped

    def tunable_jobs(self) -> list[Job]:
        """Those that were timed, of the operators whose Triton kernels were right throughout."""
        tunable = []
        for job in self.jobs:
            found = self.timings.get((job.operator, dtype_name(job.dtype)), {})
            if as_pairs(job.settings) in found and all("triton" in each["ms"] for each in found.values()):
                tunable.append(job)
        return tunable

    def trial_cases(self, jobs: list[Job]) -> list[Case]:
        subjects = dict.fromkeys((timing.kernels_of(job.operator), job.dtype) for job in jobs)
        trials = [Job(name, dtype, shape) for name, dtype in subjects for shape in shapes.trial_shapes(name)]
        return [self.case_of(job) for job in trials]

    def search_tiles(self, deadline: float) -> list[Job]:
        """Returns the jobs whose timings are now out of date."""
        from . import tiles  # needs Triton

        users: dict[tiles.Slot, list[Job]] = {}
        for job in self.tunable_jobs():
            for slot in tiles.slots_of(self.case_of(job)):
                users.setdefault(slot, []).append(job)
        stale: set[str] = set()
        for done, (slot, jobs) in enumerate(tqdm(users.items(), "tiles", unit="kernel", leave=False)):
            now = time.monotonic()
            first = jobs[0]  # a kernel that several calls share is tuned once, on the most usual
            if now > deadline:
                self.skipped.append(f"the tiles of {slot.row} {dtype_name(first.dtype)}: out of time")
                continue
            fair_share = (deadline - now) / (len(users) - done)
            cases = [self.case_of(first), *self.trial_cases(jobs)]
            outcome = tiles.search(slot, cases, self.tiles, now + fair_share)
            self.outcomes.append((dtype_name(first.dtype), outcome))
            if outcome.after != outcome.before:
                self.tiles = tiles.with_settings(self.tiles, slot, outcome.settings)
                stale.update(map(str, jobs))
        return [job for job in self.jobs if str(job) in stale]

    def run(self) -> profiles.Profile:
        """The stored profile, with the new timings. Each replaces only that of its own shape."""
        self.skipped += self.time_backends(self.jobs, self.deadline(_BACKENDS_END if self.tunes_tiles else 1))
        if self.tunes_tiles:
            from ..ops.gpu import launch  # needs Triton

            stale = self.search_tiles(self.deadline(_TILES_END))
            with launch.trying(self.tiles):
                self.time_backends(stale, self.deadline(1))
        stored, _ = profiles.load(self.device)
        merged = copy.deepcopy(stored.timings)
        for (operator, dtype), by_shape in self.timings.items():
            by_dtype = merged.setdefault(timing.kernels_of(operator), {})
            kept = [each for each in by_dtype.get(dtype, []) if each["shape"] not in by_shape]
            by_dtype[dtype] = [*kept, *by_shape.values()]
            timing.distrust_wrong_backends(by_dtype[dtype])
        return profiles.Profile(merged, self.tiles)
