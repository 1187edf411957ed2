"""Loads the compiled extensions, and calls into them."""

import importlib
import os
from types import ModuleType
from typing import Any

import torch  # before the extension, so that both use PyTorch's OpenMP runtime


def _load(name: str, needs: str) -> tuple[ModuleType | None, str | None]:
    try:
        return importlib.import_module(f"vrkernels.{name}"), None
    except ModuleNotFoundError:
        return None, f"the extension was not built; install {needs}, then reinstall vrkernels"
    except ImportError as error:
        return None, f"the extension does not load ({error}); reinstall vrkernels"


cpu, cpu_problem = _load("_cpu", "a C++17 compiler (GCC or Clang)")
cuda, cuda_problem = _load("_cuda", "the CUDA toolkit's nvcc")
instruction_sets: dict[str, ModuleType] = cpu.instruction_sets if cpu else {}
features: set[str] = cpu.features if cpu else set()  # "amd", and "float16" if it multiplies that
_FASTEST = next(reversed(instruction_sets), "none")


def instruction_set() -> str:
    """The fastest that this CPU has, unless VRKERNELS_ISA names another."""
    name = os.environ.get("VRKERNELS_ISA")
    if name and name not in instruction_sets:
        offered = ", ".join(instruction_sets) or "none"
        raise ValueError(f"VRKERNELS_ISA is {name!r}, but this machine offers: {offered}")
    return name or _FASTEST


def run_cpu(kernel: str, **arguments: Any) -> None:
    kernels = instruction_sets[instruction_set()]
    getattr(kernels, kernel)(threads=torch.get_num_threads(), **arguments)


def run_cuda(kernel: str, device: torch.device, **arguments: Any) -> None:
    stream = torch.cuda.current_stream(device).cuda_stream
    getattr(cuda, kernel)(device=device.index, stream=stream, **arguments)
