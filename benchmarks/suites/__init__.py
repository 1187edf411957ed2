"""Each suite is a function from a `Bench` to rows: a case's name, and what was measured there."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from vrkernels.backends import bfloat16
from vrkernels.bench import measure

Rows = Iterator[tuple[str, dict[str, Any]]]


class Skipped(Exception):
    """A suite has nothing to measure on this machine, for the reason given."""


@dataclass(frozen=True)
class Bench:
    device: torch.device
    dtype: torch.dtype
    rounds: int

    def require_bfloat16(self) -> None:
        if self.device.type == "cpu" and not bfloat16.has_fast_products():
            raise Skipped("this CPU does not multiply bfloat16, so PyTorch's products would take minutes")

    def time(self, steps: dict[str, measure.Step]) -> dict[str, Any]:
        return measure.interleaved(steps, self.device, self.rounds)

    def time_and_memory(self, steps: dict[str, measure.Step]) -> dict[str, Any]:
        times = self.time(steps)
        return {k: times[k] | {"peak_bytes": measure.peak_bytes(steps[k], self.device)} for k in steps}
