"""Plots of the saved results."""

from collections import defaultdict
from pathlib import Path
from typing import Any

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
HEADLINE = {  # suite -> case -> its label
    "knowledge-graphs": {
        "kg-metaqa": "propagate_relations, MetaQA's size",
        "kg-wn18rr": "propagate_relations, WN18RR's size",
        "kg-fb15k237": "propagate_relations, FB15k-237's size",
    },
    "graph-attention": {
        "arxiv": "GATv2Conv, ogbn-arxiv's size",
        "Cora, hidden layer": "GATv2Conv, Cora's size",
        "128 molecules": "GATv2Conv, 128 molecules",
    },
    "operators": {
        "path-gqa": "soft_path, 100 nodes",
        "binding-gqa": "additive_attention, 100 objects",
        "gcn-gqa": "lowrank_gcn, 100 nodes",
        "crn-video": "conditional_relation, a video's clips",
    },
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


def _speedup(row: dict[str, Any]) -> float:
    """Over the fastest other form."""
    if "speedup" in row:
        return row["speedup"]
    return min(timing["ms"] for form, timing in row.items() if form != "ours") / row["ours"]["ms"]


def headline(reports: dict[str, Report], out: Path) -> None:
    """The README's picture. `reports` has each suite that `HEADLINE` names."""
    with saved_figure(out, 8, 3.3) as figure:
        axes = figure.subplots()
        for suite, cases in HEADLINE.items():
            rows = reports[suite]["rows"]
            bars = axes.barh(list(cases.values()), [_speedup(rows[case]) for case in cases])
            axes.bar_label(bars, fmt="{:.1f}x", padding=3)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.invert_yaxis()
        axes.margins(x=0.12, y=0.02)
        axes.set_xlabel("times as fast as the fastest PyTorch form, forward plus backward")
        axes.set_title(_hardware(reports["operators"]), fontsize=9)


PLOTS = {"operators": operators, "sweeps": sweeps}
