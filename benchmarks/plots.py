"""Plots of the saved results."""

from collections import defaultdict
from pathlib import Path

import numpy as np
from matplotlib.ticker import LogLocator, ScalarFormatter

from python_models.core.plotting import saved_figure
from vrkernels.bench.report import Report

_COLORS = {
    "literal": "#d9d9d9",
    "eager": "#999999",
    "compiled": "#8fb4d9",
    "tuned": "#3b6ea5",
    "ours": "#ff5c00",
}


def _hardware(report: Report) -> str:
    machine = report["environment"]
    chip = f"{machine['cpu']}, {machine['threads']} threads" if report["device"] == "cpu" else machine["gpu"]
    return f"{chip}, {report['dtype']}, torch {machine['torch']}"


def operators(report: Report, out: Path) -> None:
    rows = {name: row for name, row in report["rows"].items() if row["correct"]}
    with saved_figure(out, 10, 3.8) as figure:
        axes = figure.subplots()
        for offset, (form, color) in enumerate(_COLORS.items()):
            timed = {
                i: row["forms"][form]["training"]
                for i, row in enumerate(rows.values())
                if form in row["forms"]
            }
            middle, low, high = (
                np.array([t[key] for t in timed.values()]) for key in ("ms", "min_ms", "max_ms")
            )
            places = np.array(list(timed)) + 0.17 * (offset - 2)
            spread = (middle - low, high - middle)
            axes.bar(places, middle, 0.16, yerr=spread, color=color, label=form, error_kw={"linewidth": 0.6})
        labels = [f"{name}\n{row['speedup']:.1f}x" for name, row in rows.items()]
        axes.set_xticks(range(len(rows)), labels, fontsize=8.5)
        axes.set(
            yscale="log", ylabel="forward + backward, ms", xlabel="speed-up over the fastest PyTorch form"
        )
        axes.yaxis.set_major_formatter(ScalarFormatter())
        axes.set_title(_hardware(report), fontsize=9)
        figure.legend(loc="outside upper center", ncols=len(_COLORS), frameon=False)


def sweeps(report: Report, out: Path) -> None:
    by_title = defaultdict(list)
    for row in report["rows"].values():
        by_title[row["sweep"]].append(row)
    with saved_figure(out, 11, 10) as figure:
        grid = figure.subplots(len(by_title) // 2, 4).reshape(-1, 2)
        for (title, rows), pair in zip(by_title.items(), grid, strict=True):
            sizes, work = ([row[key] for row in rows] for key in ("size", "work"))
            for axes, (key, unit, scale) in zip(
                pair, (("ms", "ms", 1), ("peak_bytes", "peak MB", 1e6)), strict=True
            ):
                for form in ("eager", "tuned", "ours"):
                    values = [row[form][key] / scale for row in rows]
                    axes.loglog(sizes, values, "o-", color=_COLORS[form], label=form, markersize=3)
                axes.plot(sizes, np.array(work) * values[0] / work[0], "k:", label="growth of the work")
                axes.set_xticks(sizes, map(str, sizes))
                axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
                axes.yaxis.set_major_formatter("{x:g}")
                axes.minorticks_off()
                axes.set(xlabel=title, ylabel=unit)
        handles = grid[0, 0].get_legend_handles_labels()
        figure.legend(*handles, loc="outside upper center", ncols=4, frameon=False, title=_hardware(report))


PLOTS = {"operators": operators, "sweeps": sweeps}
