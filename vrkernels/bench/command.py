"""`vrkernels bench`."""

import argparse
import dataclasses
import fnmatch
import json
from pathlib import Path
from typing import Any

import torch

from ..info import environment
from .cases import CASES, build_case
from .forms import FORMS
from .roofline import Roofline
from .runner import run_case

FORMAT_VERSION = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--cases", nargs="+", default=["*"], metavar="NAME", help=f"names or patterns: {', '.join(CASES)}")
    add("--compiled", action="store_true", help="add torch.compile (takes minutes)")
    add("--tuned", action="store_true", help="add PyTorch with hand-tuned CPU tricks")
    add("--device", help="default: the GPU if there is one")
    add("--dtype", choices=("float32", "bfloat16", "float16"), default="float32")
    add("--threads", type=int, help="default: PyTorch's")
    add("--rounds", type=int, default=5, help="timings a median (default: %(default)s)")
    add("--json", type=Path, metavar="FILE", help="also write the results here")


def _select(patterns: list[str]) -> list[str]:
    for pattern in patterns:
        if not fnmatch.filter(CASES, pattern):
            raise ValueError(f"no case matches {pattern!r}; the cases are {', '.join(CASES)}")
    return [name for name in CASES if any(fnmatch.fnmatch(name, p) for p in patterns)]


def _device(name: str | None) -> torch.device:
    kind, _, index = (name or ("cuda" if torch.cuda.is_available() else "cpu")).partition(":")
    if kind == "cpu" and not index:
        return torch.device("cpu")
    if kind == "cuda" and (index or "0") in map(str, range(torch.cuda.device_count())):
        return torch.device("cuda", int(index or 0))
    raise ValueError(f"--device must be cpu or an available CUDA device, not {name!r}")


def _header(forms: list[str], on_gpu: bool) -> str:
    width, names = 9 * len(forms), "".join(f"{name:>9}" for name in forms)
    groups = "".join(f" |{title:^{width}}" for title in ("forward, ms", "training, ms", "peak MB"))
    extra = " launches  host µs" if on_gpu else ""
    return f"{'':25}{groups} |\n{'case':15}{'backend':10}{f' |{names}' * 3} | speed-up roofline{extra}"


def _line(name: str, row: dict[str, Any]) -> str:
    line = f"{name:15}{row['backend']:10}"
    if not row["correct"]:
        return f"{line} | WRONG: {row['worst_result']} has {row['error_share']:.3g} times the allowed error"
    forms = row["forms"].values()
    for label in ("forward", "training"):
        line += " |" + "".join(f"{form[label]['ms']:9.2f}" for form in forms)
    line += " |" + "".join(f"{form['peak_bytes'] / 1e6:9.1f}" for form in forms)
    line += f" | {row['speedup']:7.1f}x {row['roofline_share']:8.0%}"
    ours = row["forms"]["ours"]["training"]
    return line + (f" {ours['launches']:8} {ours['host_us']:8.0f}" if "launches" in ours else "")


def run(options: argparse.Namespace) -> int:
    names, device, dtype = (_select(options.cases), _device(options.device), getattr(torch, options.dtype))
    for flag in ("rounds", "threads"):
        if getattr(options, flag) is not None and getattr(options, flag) < 1:
            raise ValueError(f"--{flag} must be at least 1")
    if options.threads:
        torch.set_num_threads(options.threads)
    if options.json:
        options.json.parent.mkdir(parents=True, exist_ok=True)
    forms = ["ours", "eager", *(name for name in ("compiled", "tuned") if getattr(options, name))]
    roofline, machine = Roofline.measure(device, dtype), environment()
    report: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "environment": machine,
        "device": device.type,
        "dtype": options.dtype,
        "rounds": options.rounds,
        "roofline": dataclasses.asdict(roofline),
        "cases": {},
    }
    on_gpu = device.type == "cuda"
    hardware = (
        torch.cuda.get_device_name(device) if on_gpu else f"{machine['cpu']}, {machine['threads']} threads"
    )
    print(
        f"{hardware}, {options.dtype}, torch {torch.__version__}, best product {roofline.gflops:,.0f} GFLOP/s"
    )
    print("Each case is checked against float64 first. Training is forward plus backward, and")
    print("the speed-up is in training, over the fastest PyTorch column.\n")
    print(_header(forms, on_gpu))
    for name in names:
        row = run_case(
            build_case(name).to(device, dtype), {k: FORMS[k] for k in forms}, options.rounds, roofline
        )
        report["cases"][name] = row
        print(_line(name, row), flush=True)
        if options.json:  # after each case, so that a run cut short keeps what it has
            options.json.write_text(json.dumps(report, indent=1) + "\n", encoding="utf-8")
    return int(not all(row["correct"] for row in report["cases"].values()))
