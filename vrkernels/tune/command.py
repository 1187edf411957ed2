"""The options and the report of `vrkernels tune`."""

import argparse
import math
import os
import time
from functools import partial
from typing import TYPE_CHECKING

import torch

from .. import info, profiles
from ..bench import custom, memory
from ..bench.command import chosen_device, own_settings
from .shapes import GRIDS, Settings, shapes_of
from .timing import kernels_of

if TYPE_CHECKING:
    from .session import Session


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--device", help="default: the GPU if there is one")
    choose = parser.add_mutually_exclusive_group().add_argument
    choose(
        "--operators", nargs="+", choices=GRIDS, default=list(GRIDS), metavar="NAME", help=", ".join(GRIDS)
    )
    choose("--operator", choices=custom.OPERATORS, metavar="NAME", help="measure only this one")
    add(
        "--shape",
        nargs="+",
        action="extend",
        metavar="NAME=VALUE",
        help="its sizes and options, as for `bench`",
    )
    add(
        "--dtypes",
        "--dtype",
        nargs="+",
        choices=("float32", "bfloat16", "float16"),
        help="default: float32, and on a GPU bfloat16 too",
    )
    add("--threads", type=int, help="default: PyTorch's")
    add("--minutes", type=float, default=4, help="starts no measurement after this (default: %(default)s)")


def _backend_lines(session: "Session") -> list[str]:
    lines = ["Backends: milliseconds for forward plus backward, after a check against float64"]
    for (operator, dtype), by_shape in session.timings.items():
        lines.append(f"  {operator}, {dtype}")
        for shape, timing in by_shape.items():
            times = "".join(f"{name:>11} {ms:8.3f}" for name, ms in timing["ms"].items())
            lines.append(f"    {shape:32}{times}   auto takes {timing['backend']}")
            lines += [f"      {name} {problem}" for name, problem in timing["problems"].items()]
    return lines


def _tile_lines(session: "Session") -> list[str]:
    if not session.tunes_tiles:
        return ["Tiles: none to choose, as only the Triton kernels on a GPU take theirs from a table"]
    lines = ["Tiles: microseconds in the kernel, before and after"]
    for dtype, outcome in session.outcomes:
        times = f"{outcome.before.ms * 1e3:9.1f}{outcome.after.ms * 1e3:9.1f}"
        settings = " ".join(f"{name}={value}" for name, value in outcome.settings.items())
        spills = f"; spills {outcome.after.spills} registers" if outcome.after.spills else ""
        lines.append(f"  {outcome.row:28}{dtype:9}{times}   {outcome.tries} tries; {settings}{spills}")
    return lines


def _report(session: "Session") -> str:
    sections = [info.installation(session.device), _backend_lines(session), _tile_lines(session)]
    if session.skipped:
        sections.append(["Not measured", *(f"  {line}" for line in session.skipped)])
    sections.append([f"It took {time.monotonic() - session.began:.0f} s."])
    return "\n\n".join("\n".join(lines) for lines in sections) + "\n"


def _calls(
    options: argparse.Namespace, device: torch.device, dtypes: list[torch.dtype]
) -> dict[str, list[Settings]]:
    """Each operator's shapes: the user's, or else the standard ones."""
    if not options.shape:
        names = [kernels_of(options.operator)] if options.operator else options.operators
        return {name: shapes_of(name, device.type == "cuda") for name in names}
    if options.operator is None:
        raise ValueError(f"--shape needs an --operator: one of {', '.join(custom.OPERATORS)}")
    settings = own_settings(options.operator, options.shape)
    for dtype in dtypes:
        memory.refuse_unless_fits(partial(custom.operator_case, options.operator, settings), device, dtype)
    defaults = custom.default_settings(options.operator)
    named = {pair.partition("=")[0] for pair in options.shape}
    return {options.operator: [{name: settings[name] for name in defaults if name in named}]}


def run(options: argparse.Namespace) -> int:
    """Gives 1 if a kernel was wrong."""
    from .session import Session  # the other commands need no progress bar

    if not 0 < options.minutes < math.inf:
        raise ValueError(f"--minutes must be above zero, not {options.minutes}")
    if options.threads is not None and options.threads < 1:
        raise ValueError("--threads must be at least 1")
    device = chosen_device(options.device)
    dtype_names = options.dtypes or (["float32", "bfloat16"] if device.type == "cuda" else ["float32"])
    folder = profiles.path_of(device).parent
    folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise ValueError(f"{folder} cannot be written; set VRKERNELS_CACHE to a folder that can")

    dtypes = [getattr(torch, name) for name in dtype_names]
    calls = _calls(options, device, dtypes)
    if options.threads:
        torch.set_num_threads(options.threads)
    session = Session(device, calls, dtypes, 60 * options.minutes)
    with torch.cuda.device(device.index if device.type == "cuda" else -1):  # -1 selects none
        profile = session.run()
    report = _report(session)
    print(report)
    path = profiles.save(profile, device)
    report_path = path.with_suffix(".txt")
    report_path.write_text(report, encoding="utf-8")
    print(f"`auto` now follows {path}\nThis report, for a bug report, is in {report_path}")
    return int(profiles.WRONG in report)
