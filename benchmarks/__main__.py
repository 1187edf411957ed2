"""Measures the benchmark suites into JSON, or draws plots and tables from that JSON."""

import argparse
from collections.abc import Callable
from pathlib import Path

import torch
from tqdm import tqdm

from vrkernels.bench.report import read_report, write_report
from vrkernels.info import environment

from . import plots, tables
from .suites import (
    Bench,
    Rows,
    Skipped,
    gat,
    graph_attention,
    knowledge_graphs,
    models,
    operators,
    random_shapes,
    scatter,
    sweeps,
    tree_lstm,
)

ROOT = Path(__file__).parent.parent
SUITES: dict[str, Callable[[Bench], Rows]] = {
    suite.__name__.replace("_", "-"): suite
    for suite in (
        *(operators.operators, operators.word_walk, operators.single_sample),
        *(operators.cpu_settings, operators.bfloat16, operators.first_call),
        *(sweeps.sweeps, sweeps.sampler, scatter.scatter, gat.gat, random_shapes.random_shapes),
        *(knowledge_graphs.knowledge_graphs, knowledge_graphs.graph_growth, knowledge_graphs.one_hot_walk),
        *(graph_attention.graph_attention, graph_attention.decoding),
        *(models.models, models.autocast, models.hcrn_levels, tree_lstm.tree_lstm),
    )
}


def measure(options: argparse.Namespace) -> None:
    bench = Bench(options.device, getattr(torch, options.dtype), options.rounds)
    about: dict[str, object] = {"environment": environment(), "device": bench.device.type}
    about |= {"dtype": options.dtype, "rounds": bench.rounds}
    options.results.mkdir(parents=True, exist_ok=True)
    for name in options.suites:
        torch.manual_seed(0)
        try:
            rows = dict(tqdm(SUITES[name](bench), name, unit=" cases"))
        except Skipped as reason:
            print(f"{name} is skipped: {reason}", flush=True)
            continue
        write_report(options.results / f"{name}.json", about | {"rows": rows})
        print(tables.markdown(name, rows), flush=True)


def draw(options: argparse.Namespace) -> None:
    reports = {}
    for name in options.suites:
        if not (path := options.results / f"{name}.json").exists():
            continue
        try:
            report = reports[name] = read_report(path)
        except ValueError as error:
            raise SystemExit(str(error)) from None
        print(tables.markdown(name, report["rows"]))
        if name in plots.PLOTS:
            plots.PLOTS[name](report, options.plots / f"{name}.png")
    if reports.keys() >= plots.HEADLINE.keys():
        plots.headline(reports, options.plots / "headline.png")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("command", choices=("measure", "draw"))
    add("--suites", nargs="+", choices=SUITES, default=list(SUITES), metavar="NAME", help=", ".join(SUITES))
    add("--results", type=Path, default=ROOT / "benchmarks" / "results" / "cpu", metavar="DIR")
    add("--plots", type=Path, default=ROOT / "docs" / "images", metavar="DIR")
    add("--device", type=torch.device, default="cpu")
    add("--dtype", choices=("float32", "bfloat16"), default="float32")
    add("--rounds", type=int, default=7, help="timings a median (default: %(default)s)")
    options = parser.parse_args(arguments)
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.command == "draw" and not options.results.is_dir():
        parser.error(f"{options.results} is not a folder")
    (measure if options.command == "measure" else draw)(options)


if __name__ == "__main__":
    main()
