"""The least time that a case could take, from rates measured in the same run."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F

from .cases import Case
from .forms import onednn_linear
from .measure import interleaved


@dataclass(frozen=True)
class Roofline:
    gflops: float  # the best matrix product
    gigabytes_per_second: float  # a large copy, reads and writes together

    @classmethod
    def measure(cls, device: torch.device, dtype: torch.dtype) -> "Roofline":
        on_cpu = device.type == "cpu"
        rows, width = (3200, 512) if on_cpu else (8192, 4096)
        x, w = (torch.randn(n, width, device=device, dtype=dtype) for n in (rows, width))
        source = torch.zeros(2**24 if on_cpu else 2**27, device=device)
        copy = source.clone()
        products = {"blas": lambda: F.linear(x, w)}
        if on_cpu:
            products["onednn"] = lambda: onednn_linear(x, w)
            if dtype != torch.float32:  # 16-bit products can be the slower ones
                wide = x.float(), w.float()
                products = {"blas": products["blas"], "float32": lambda: onednn_linear(*wide)}
        times = interleaved({**products, "copy": lambda: copy.copy_(source)}, device, rounds=9)
        best = min(times[name]["min_ms"] for name in products)
        return cls(2 * rows * width**2 / best / 1e6, 2 * source.nbytes / times["copy"]["min_ms"] / 1e6)

    def floor_ms(self, case: Case) -> float:
        """The products, or reading each input twice and writing its gradient: whichever is longer.

        It leaves out activations, so it is far below what a pairwise case can reach.
        """
        moved = 3 * sum(tensor.nbytes for tensor in case.leaves.values())
        return max(case.flops / self.gflops, moved / self.gigabytes_per_second) / 1e6
