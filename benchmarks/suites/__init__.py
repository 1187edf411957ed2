"""Each suite is a function from a `Bench` to rows: a case's name, and what was measured there."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from vrkernels.bench import measure

Rows = Iterator[tuple[str, dict[str, Any]]]


@dataclass(frozen=True)
class Bench:
    device: torch.device
    dtype: torch.dtype
    rounds: int

    def time(self, steps: dict[str, measure.Step]) -> dict[str, Any]:
        return measure.interleaved(steps, self.device, self.rounds)

    def time_and_memory(self, steps: dict[str, measure.Step]) -> dict[str, Any]:
        times = self.time(steps)
        return {k: times[k] | {"peak_bytes": measure.peak_bytes(steps[k], self.device)} for k in steps}
