"""`vrkernels info`: what this installation can run, and why a backend is missing."""

import importlib.metadata
import platform
from pathlib import Path
from typing import Any

import torch

from . import __version__, _native
from .backends import BackendError, backend_problem, choose_backend, requested_backend

_OPERATORS = (
    "sample_subsets",
    "subset_pool",
    "conditional_relation",
    "lowrank_gcn",
    "additive_attention",
    "soft_path",
    "propagate",
    "propagate_sparse",
)


def _cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def environment() -> dict[str, Any]:
    triton = next(iter(importlib.metadata.distributions(name="triton")), None)
    return {
        "vrkernels": __version__,
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "triton": triton.version if triton else None,
        "cpu": _cpu_name(),
        "instruction_set": _native.instruction_set(),
        "threads": torch.get_num_threads(),
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
    }


def report() -> str:
    lines = [f"{name:17}{value or 'none'}" for name, value in environment().items()]
    cpu = torch.device("cpu")
    device = torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else cpu
    lines.append("\nBackends")
    for name in ("reference", "cpu", "triton", "cuda"):
        problem = backend_problem(name, cpu if name == "cpu" else device, torch.float32)
        status = f"unavailable: {problem}" if problem else "available"
        if name == "cpu" and _native.cpu:
            threads = "threaded" if _native.cpu.threaded else "one thread, built without OpenMP"
            status += f" ({', '.join(_native.instruction_sets)}; {threads})"
        lines.append(f"  {name:15}{status}")
    lines.append(f"\nWith `{requested_backend()}`, float32 on {device} runs on")
    for operator in _OPERATORS:
        try:
            backend = choose_backend(operator, device, torch.float32)
        except BackendError as refusal:
            backend = f"nothing: {refusal}"
        lines.append(f"  {operator:22}{backend}")
    return "\n".join(lines)
