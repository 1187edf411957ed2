"""One run of `vrkernels tune`: backends, then tiles, then backends again where tiles changed."""

import itertools
import time
from typing import Any, NamedTuple

import torch
from tqdm import tqdm

from .. import profiles
from ..bench.cases import Case
from ..bench.custom import operator_case
from ..ops.fallback import is_out_of_memory
from ..rules import dtype_name
from . import shapes, timing

# The shares of the time by which the first two phases end, on a GPU.
_BACKENDS_END = 0.55
_TILES_END = 0.9


class Job(NamedTuple):
    operator: str
    dtype: torch.dtype
    settings: shapes.Settings

    def __str__(self) -> str:
        return f"{self.operator} {dtype_name(self.dtype)} {shapes.label(self.settings)}"


class Session:
    """Measures those operators in those dtypes, and starts no measurement after `seconds`."""

    def __init__(
        self, device: torch.device, operators: list[str], dtypes: list[torch.dtype], seconds: float
    ) -> None:
        self.device = device
        self.seconds = seconds
        self.began = time.monotonic()
        self.timings: dict[
            tuple[str, str], dict[str, profiles.Timing]
        ] = {}  # by operator and dtype, then shape
        self.skipped: list[str] = []
        self.tiles: list[tuple[str, Any]] = []  # a dtype's name, and a `tiles.Outcome`
        self.tunes_tiles = "triton" in timing.backends_for("soft_path", device, torch.float32)

        # The sampler's only dtype is that of its result.
        subjects = dict.fromkeys(
            (name, torch.int32 if name == "sample_subsets" else dtype)
            for dtype in dtypes
            for name in operators
        )
        on_gpu = device.type == "cuda"
        series = [
            [Job(operator, dtype, settings) for settings in shapes.shapes_of(operator, on_gpu)]
            for operator, dtype in subjects
        ]
        self.usual_jobs = [jobs[0] for jobs in series]
        # The operators take turns, so that each has been measured if time runs out.
        self.jobs = [job for turn in itertools.zip_longest(*series) for job in turn if job]

    def deadline(self, share: float) -> float:
        return self.began + share * self.seconds

    def case_of(self, job: Job) -> Case:
        return operator_case(job.operator, job.settings).to(self.device, job.dtype)

    def time_job(self, job: Job) -> None:
        key = job.operator, dtype_name(job.dtype)
        if key not in self.timings and job not in self.usual_jobs:  # an unusual shape alone would mislead
            return
        shape = shapes.label(job.settings)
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

    def search_tiles(self, deadline: float) -> list[Job]:
        """Returns the jobs whose timings are now out of date."""
        from . import tiles  # needs Triton

        work = []
        for job in self.usual_jobs:
            found = self.timings.get((job.operator, dtype_name(job.dtype)), {}).values()
            if found and all("triton" in each["ms"] for each in found):
                case = self.case_of(job)
                work += [(job, case, row) for row in tiles.rows_of(case)]
        first_users: dict[tuple[int, str], tuple[Job, Case, str]] = {}
        for job, case, row in work:  # a kernel that several operators share is tuned once
            first_users.setdefault((job.dtype.itemsize, row), (job, case, row))
        changed = set()
        progress = tqdm(first_users.values(), "tiles", unit="kernel", leave=False)
        for done, (job, case, row) in enumerate(progress):
            now = time.monotonic()
            if now > deadline:
                self.skipped.append(f"the tiles of {row} {dtype_name(job.dtype)}: out of time")
                continue
            fair_share = (deadline - now) / (len(first_users) - done)
            outcome = tiles.search(row, case, now + fair_share)
            self.tiles.append((dtype_name(job.dtype), outcome))
            if outcome.after != outcome.before:
                changed.add(row)
        stale = {(job.operator, job.dtype) for job, _, row in work if row in changed}
        return [job for job in self.jobs if (job.operator, job.dtype) in stale]

    def run(self) -> profiles.Profile:
        """The stored profile, with what was measured now in place of its earlier figures."""
        self.skipped += self.time_backends(self.jobs, self.deadline(_BACKENDS_END if self.tunes_tiles else 1))
        if self.tunes_tiles:
            self.time_backends(self.search_tiles(self.deadline(_TILES_END)), self.deadline(1))
        stored, _ = profiles.load(self.device)
        merged = {operator: dict(by_dtype) for operator, by_dtype in stored.timings.items()}
        for (operator, dtype), by_shape in self.timings.items():
            found = list(by_shape.values())
            timing.distrust_wrong_backends(found)
            merged.setdefault(operator, {})[dtype] = found
        return profiles.Profile(merged, stored.tiles)
