"""`vrkernels bench`."""

import argparse
import dataclasses
import fnmatch
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ..backends import use_backend
from ..info import environment
from . import custom, memory, table
from .cases import CASES, Case, build_case
from .forms import FORMS
from .report import Report, write_report
from .roofline import Roofline
from .runner import choice_for, run_case

# Their PyTorch forms are slow, and their checks in float64 take several gigabytes.
_ONLY_BY_NAME_ON_CPU = ("kg-fb15k237", "gat-arxiv")


def as_pairs(settings: Mapping[str, Any]) -> str:
    def text(value: Any) -> str:
        return ",".join(map(str, value)) if isinstance(value, (list, tuple)) else str(value).lower()

    return " ".join(f"{name}={'auto' if value is None else text(value)}" for name, value in settings.items())


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.epilog = "each operator's sizes and options, with their defaults:\n" + "\n".join(
        f"  {operator}\n      {as_pairs(custom.default_settings(operator))}" for operator in custom.OPERATORS
    )
    choose = parser.add_mutually_exclusive_group().add_argument
    choose("--cases", nargs="+", metavar="NAME", help=f"names or patterns: {', '.join(CASES)}")
    choose("--operator", metavar="NAME", help="time one of the operators below at your own sizes")
    add = parser.add_argument
    add("--shape", nargs="+", action="extend", metavar="NAME=VALUE", help="that operator's sizes and options")
    add("--compiled", action="store_true", help="add torch.compile (takes minutes)")
    add("--tuned", action="store_true", help="add PyTorch with hand-tuned CPU tricks")
    add("--device", help="default: the GPU if there is one")
    add("--dtype", choices=("float32", "bfloat16", "float16"), default="float32")
    add("--threads", type=int, help="default: PyTorch's")
    add("--rounds", type=int, default=5, help="how many timings each median is of (default: %(default)s)")
    add("--json", type=Path, metavar="FILE", help="also write the results here")


def _named_cases(patterns: list[str] | None, device: torch.device) -> dict[str, Callable[[], Case]]:
    if patterns is None:
        patterns = [name for name in CASES if device.type != "cpu" or name not in _ONLY_BY_NAME_ON_CPU]
    for pattern in patterns:
        if not fnmatch.filter(CASES, pattern):
            raise ValueError(f"no case matches {pattern!r}; the cases are {', '.join(CASES)}")
    names = [name for name in CASES if any(fnmatch.fnmatch(name, pattern) for pattern in patterns)]
    return {name: partial(build_case, name) for name in names}


def own_settings(operator: str, pairs: list[str]) -> dict[str, Any]:
    given: dict[str, str] = {}
    for pair in pairs:
        name, _, value = pair.partition("=")
        if not value:
            known = ", ".join(custom.default_settings(operator))
            raise ValueError(f"--shape takes NAME=VALUE, not {pair!r}; {operator} has {known}")
        if given.setdefault(name, value) != value:
            raise ValueError(f"--shape gives {name} two values, {given[name]} and {value}")
    return custom.complete_settings(operator, given)


def chosen_device(name: str | None) -> torch.device:
    kind, _, index = (name or ("cuda" if torch.cuda.is_available() else "cpu")).partition(":")
    if kind == "cpu" and not index:
        return torch.device("cpu")
    if kind == "cuda" and (index or "0") in map(str, range(torch.cuda.device_count())):
        return torch.device("cuda", int(index or 0))
    raise ValueError(f"--device must be cpu or an available CUDA device, not {name!r}")


def _check_options(options: argparse.Namespace) -> None:
    for flag in ("rounds", "threads"):
        if getattr(options, flag) is not None and getattr(options, flag) < 1:
            raise ValueError(f"--{flag} must be at least 1")
    if options.shape and options.operator is None:
        raise ValueError(f"--shape needs an --operator: one of {', '.join(custom.OPERATORS)}")
    if options.json and options.json.is_dir():
        raise ValueError(f"--json takes a file, and {options.json} is a folder")


def _introduction(report: Report, device: torch.device) -> str:
    machine = report["environment"]
    hardware = f"{machine['cpu']}, {machine['threads']} threads"
    if device.type == "cuda":
        hardware = torch.cuda.get_device_name(device)
    gflops = report["roofline"]["gflops"]
    peak = f"{gflops:,.0f} GFLOP/s" if gflops else "unknown"
    return (
        f"{hardware}, {report['dtype']}, torch {machine['torch']}, the chip's peak {peak}\n"
        "Each case is checked against float64 first. Training is forward plus backward, and\n"
        "the speed-up is in training, over the fastest PyTorch column.\n"
        + "Replayed is training as a CUDA graph, which leaves out Python's time.\n"
        * (device.type == "cuda")
    )


def run(options: argparse.Namespace) -> int:
    """Gives 1 if a kernel was wrong."""
    _check_options(options)
    device = chosen_device(options.device)
    dtype = getattr(torch, options.dtype)
    if options.operator is None:
        settings = None
        builders = _named_cases(options.cases, device)
    else:
        settings = own_settings(options.operator, options.shape or [])
        builders = {options.operator: partial(custom.operator_case, options.operator, settings)}
        memory.refuse_unless_fits(builders[options.operator], device, dtype)
    if options.threads:
        torch.set_num_threads(options.threads)
    if options.json:
        options.json.parent.mkdir(parents=True, exist_ok=True)

    names = ["ours", "eager", *(name for name in ("compiled", "tuned") if getattr(options, name))]
    forms = {name: FORMS[name] for name in names}
    roofline = Roofline.measure(device, dtype)
    report: Report = {
        "environment": environment(),
        "device": device.type,
        "dtype": options.dtype,
        "rounds": options.rounds,
        "roofline": dataclasses.asdict(roofline),
        "cases": {},
    }
    print(_introduction(report, device))
    print(table.header(names, on_gpu=device.type == "cuda"))
    for name, build in builders.items():
        with memory.exhaustion_explained(name):
            case = build().to(device, dtype)
            row = run_case(case, forms, options.rounds, roofline)
        report["cases"][name] = row
        print(table.line(name, row), flush=True)
        if settings is not None:
            with use_backend("auto"):
                choice = choice_for(case)
            row |= {"settings": settings, "auto_backend": choice.backend}
            print(f"\nAt {as_pairs(settings)},\n`auto` takes the {choice.backend} backend: {choice.reason}.")
        if options.json:  # after each case, so that a run cut short keeps what it has
            write_report(options.json, report)
    return int(not all(row["correct"] for row in report["cases"].values()))
