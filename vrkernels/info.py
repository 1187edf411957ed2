"""`vrkernels info`: what this installation can run, what `auto` takes, and why."""

import platform
from typing import Any

import torch

from . import __version__, _native, profiles
from .backends import (
    BackendError,
    backend_problem,
    choose_backend,
    follow_rule,
    requested_backend,
    rules_for,
)
from .backends.rule import as_text
from .backends.shipped import CPU_LAYERS, SIZES, dtype_name


def environment() -> dict[str, Any]:
    return {
        "vrkernels": __version__,
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "triton": profiles.triton_version(),
        "cpu": profiles.device_name(torch.device("cpu")),
        "instruction_set": _native.instruction_set(),
        "threads": torch.get_num_threads(),
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
    }


def installation(device: torch.device) -> list[str]:
    """The versions, and each backend's state."""
    facts = {"system": platform.platform(), **environment()}
    if device.type == "cuda":
        facts["capability"] = "{}.{}".format(*torch.cuda.get_device_capability(device))
        facts["cuda"] = torch.version.cuda
        facts["float32 products"] = torch.backends.cuda.matmul.fp32_precision
    lines = [f"{name:17}{value or 'none'}" for name, value in facts.items()]
    lines.append("\nBackends")
    for name in ("reference", "cpu", "triton", "cuda"):
        problem = backend_problem(name, torch.device("cpu") if name == "cpu" else device, torch.float32)
        status = f"unavailable: {problem}" if problem else "available"
        if name == "cpu" and _native.cpu:
            threads = "threaded" if _native.cpu.threaded else "one thread, as PyTorch has no OpenMP"
            status += f" ({', '.join(_native.instruction_sets)}; {threads})"
        lines.append(f"  {name:15}{status}")
    return lines


def _choices(operator: str, device: torch.device, dtype: torch.dtype) -> list[str]:
    """A line for each rule, in the order in which they are tried."""
    if requested_backend() != "auto":
        try:
            return [f"  {operator:22}{choose_backend(operator, device, dtype):11}it was requested"]
        except BackendError as refusal:
            return [f"  {operator:22}nothing: {refusal}"]
    rules = rules_for(operator, device, dtype)
    lines = []
    for index, rule in enumerate(rules):
        backend, reason = follow_rule(rule, operator, device, dtype)
        condition = f"{as_text(rule.condition) or 'otherwise'}; " if len(rules) > 1 else ""
        lines.append(f"  {'' if index else operator:22}{backend:11}{condition}{reason}")
    return lines


def _section(device: torch.device, dtype: torch.dtype) -> list[str]:
    has_layers = device.type == "cpu" and dtype == torch.float32
    lines = []
    for operator in SIZES:
        if has_layers or operator not in CPU_LAYERS:
            lines += _choices(operator, device, torch.int32 if operator == "sample_subsets" else dtype)
    return lines


def report() -> str:
    on_gpu = torch.cuda.is_available()
    device = torch.device("cuda", torch.cuda.current_device()) if on_gpu else torch.device("cpu")
    lines = [*installation(device), f"\n{'Profile':17}{profiles.load(device)[1]}"]
    alike: dict[str, list[str]] = {}  # dtypes that have the same rules share a section
    for dtype in (torch.float32, torch.bfloat16, torch.float16):
        alike.setdefault("\n".join(_section(device, dtype)), []).append(dtype_name(dtype))
    for section, names in alike.items():
        lines += [f"\nWith `{requested_backend()}`, {' or '.join(names)} on {device} runs on", section]
    return "\n".join(lines)
