"""The least time that a case could take on this chip."""

import os
import time
from dataclasses import dataclass

import torch

from .. import _native
from ..backends import bfloat16
from .cases import Case

# Dense operations a clock on one multiprocessor, by compute capability: float32, TF32 and 16-bit.
_GPU_RATES = {
    (8, 0): (128, 1024, 2048),
    (8, 6): (256, 512, 1024),
    (8, 9): (256, 512, 1024),
    (9, 0): (256, 2048, 4096),
    (10, 0): (256, 4096, 8192),
    (12, 0): (256, 512, 1024),
}
_PROBES = 20
_PROBE_ROUNDS = 2**19  # about a millisecond
_FLOPS_PER_HIDDEN_UNIT = 4  # a multiply-add for the score, and one for its weight's gradient


def _core_gflops(bfloat16_products: bool) -> float:
    """Times multiply-adds that stay in registers, in the widest instructions that the core has."""
    kernels = list(_native.instruction_sets.values())[-1]
    out = torch.zeros(2)  # the probe writes its count of operations first
    seconds = []
    for _ in range(_PROBES):
        begin = time.thread_time()  # this clock stops while other programs have the core
        kernels.multiply_adds(rounds=_PROBE_ROUNDS, bfloat16_products=bfloat16_products, out=out)
        seconds.append(time.thread_time() - begin)
    return float(out[0]) / min(seconds) / 1e9


def _cpu_gflops(dtype: torch.dtype) -> float | None:
    multiplies_natively = str(dtype).removeprefix("torch.") in _native.features or (
        dtype == torch.bfloat16 and bfloat16.chip_multiplies()
    )
    if not _native.cpu or (multiplies_natively and "amd" not in _native.features):
        return None  # we have no probe for the 16-bit products of Intel or Arm
    rates = [_core_gflops(False)]
    if multiplies_natively:
        rates.append(_core_gflops(True))
    return max(rates) * min(torch.get_num_threads(), os.cpu_count() or 1)


@dataclass(frozen=True)
class Roofline:
    """A chip's limits; None where one is unknown."""

    gflops: float | None
    gigabytes_per_second: float | None = None
    cache_bytes: int = 0

    @classmethod
    def measure(cls, device: torch.device, dtype: torch.dtype) -> "Roofline":
        """A CPU's limit is one core's peak for each thread; a GPU's follows from its specification."""
        if device.type == "cpu":
            return cls(_cpu_gflops(dtype))
        chip = torch.cuda.get_device_properties(device)
        if torch.version.hip or (chip.major, chip.minor) not in _GPU_RATES:
            return cls(None)
        float32, tf32, narrow = _GPU_RATES[chip.major, chip.minor]
        wide = tf32 if torch.backends.cuda.matmul.fp32_precision == "tf32" else float32
        flops_per_clock = (wide if dtype == torch.float32 else narrow) * chip.multi_processor_count
        bytes_per_clock = 2 * chip.memory_bus_width / 8  # two transfers a clock
        return cls(
            gflops=flops_per_clock * chip.clock_rate / 1e6,  # the clocks are in kHz
            gigabytes_per_second=bytes_per_clock * chip.memory_clock_rate / 1e6,
            cache_bytes=chip.L2_cache_size,
        )

    def floor_ms(self, case: Case) -> float:
        """The multiply-adds, or moving the inputs and their gradients past the cache, if that is longer.

        It leaves out activations, so it is far below what a pairwise case can reach.
        """
        floors = [0.0]
        if self.gflops:
            floors.append((case.flops + _FLOPS_PER_HIDDEN_UNIT * case.hidden_units) / self.gflops)
        if self.gigabytes_per_second:
            moved = 2 * sum(tensor.nbytes for tensor in case.leaves.values())
            floors.append((moved - self.cache_bytes) / self.gigabytes_per_second)
        return max(floors) / 1e6

    def share(self, case: Case, ms: float) -> float | None:
        """None where no limit is known. A time below the floor proves that ours was not the limit."""
        floor = self.floor_ms(case)
        return floor / ms if 0 < floor <= ms else None
