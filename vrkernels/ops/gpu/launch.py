"""Launches Triton kernels with tile sizes from a table, never from run-time tuning."""

import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

TILES_FILE = Path(__file__).with_name("tiles.json")
# kernel -> "default", "32", "16" or such as "sm_90/16" -> settings. Later keys override earlier.
TILES: dict[str, dict[str, dict[str, int]]] = json.loads(TILES_FILE.read_bytes())["kernels"]
KERNELS: dict[str, "Kernel"] = {}
_MOST_REGISTERS = 255  # left to itself, the assembler spills a few values to use fewer

# Parameter kinds. A `Length` may change without recompiling; widths and tiles are `constexpr`.
Pointer: Any = tl.tensor
Block: Any = tl.tensor
Length: Any = tl.int32
constexpr: Any = tl.constexpr  # the interpreter knows it by this very name


@functools.cache
def architecture(device: torch.device) -> str:
    if device.type != "cuda":
        return "interpreter"
    return "sm_{}{}".format(*torch.cuda.get_device_capability(device))


class Kernel:
    """Decorates a kernel, whose name is its key in the table."""

    def __init__(self, function: Callable[..., None]) -> None:
        self.name, kinds = function.__name__, function.__annotations__
        lengths = [name for name, kind in kinds.items() if kind is Length]
        self.jit = triton.jit(function, do_not_specialize=lengths)
        self.multiplies = "PRECISION" in kinds
        KERNELS[self.name] = self

    def on(self, like: Tensor) -> "Launch":
        """For the device and dtype of `like`."""
        rows, bits = TILES[self.name], str(8 * like.element_size())
        keys = "default", bits, f"{architecture(like.device)}/{bits}"
        settings: dict[str, Any] = {k: v for key in keys for k, v in rows.get(key, {}).items()}
        settings.setdefault("maxnreg", _MOST_REGISTERS)
        settings["enable_fp_fusion"] = True  # Triton 3.9 announces that the default will change
        if self.multiplies:
            tf32 = bits == "32" and torch.backends.cuda.matmul.fp32_precision == "tf32"
            settings["PRECISION"] = "tf32" if tf32 else "ieee"
        return Launch(self, like.device, settings)


class Launch:
    def __init__(self, kernel: Kernel, device: torch.device, settings: dict[str, Any]) -> None:
        self.kernel, self.device, self.settings = kernel, device, settings

    def blocks(self, length: int, tile: str) -> int:
        return -(-length // self.settings[tile])

    def __call__(self, programs: int, **arguments: Any) -> None:
        """The grid has one axis, as only the first may exceed 65,535."""
        if programs:
            with torch.cuda.device(self.device.index if self.device.type == "cuda" else -1):
                self.kernel.jit[(programs,)](**arguments, **self.settings)
