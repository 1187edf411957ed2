"""Run one of the soft-path paper's studies, and plot it. Run it again to resume."""

import argparse
import dataclasses
import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ..api.interface import train
from ..api.stored import load_trained
from ..core.errors import InputError
from ..core.family import Trained
from ..core.files import write_atomically
from ..core.plotting import saved_figure
from ..data.graph import datasets
from ..data.graph.graphs import GraphQuestions
from ..soft_paths.config import Head
from ..soft_paths.slots.model import SlotsModel
from ..soft_paths.task.family import Saved
from ..soft_paths.task.scoring import majority_answers
from .arguments import add_settings_arguments, read_settings

FORMAT_VERSION = 1
_TRANSFER_HEADS: dict[str, Head] = {"query attribute": "query", "exist": "exist", "count": "count"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("study", choices=["path-length", "transfer"], help="the paper's Fig. 3, or its Fig. 4")
    add("--out", type=Path, required=True, metavar="DIR", help="for the runs, JSON and plot")
    add("--data", type=Path, metavar="DIR", help="default: the small generated task")
    add("--lengths", type=int, nargs="+", default=[1, 2, 3, 4, 5], metavar="T")
    add_settings_arguments(parser)


def _trained(options: argparse.Namespace, name: str, **changes: Any) -> Trained:
    settings = {"form": "slots"} | read_settings(options) | changes
    if settings["form"] not in ("slots", "paper"):
        raise InputError("the studies are of paths with a fixed length: form=slots or form=paper")
    train("soft-paths", out=options.out / name, data=options.data, resume=True, **settings)
    return load_trained(options.out / name)


def path_length(options: argparse.Namespace, plot: Path) -> dict[str, dict[str, float]]:
    """Accuracy on each kind of question, for each number of nodes on a path."""
    data = datasets.load(options.data, "val", for_training=False)
    lengths = sorted(set(options.lengths))
    table = {}
    for length in lengths:
        scores = _trained(options, f"length-{length}", length=length).evaluate(data, allow_unknown=True)
        table[f"T = {length}"] = {**scores["groups"], "overall": scores["accuracy"]}
    with saved_figure(plot, 6.4, 3.6) as figure:
        axes = figure.subplots()
        for group in table[f"T = {lengths[0]}"]:
            style: Any = {"color": "black", "linewidth": 2.5} if group == "overall" else {}
            accuracies = [100 * row[group] for row in table.values()]
            axes.plot(lengths, accuracies, marker="o", label=group, **style)
        axes.set(xlabel="path length T", ylabel="accuracy on val (%)", xticks=lengths)
        axes.legend()
    return table


def _transfer_tests(folder: Path | None, group: str) -> list[GraphQuestions]:
    """Queries come apart by the attribute asked, a choice that counting never teaches."""
    examples = list(datasets.read_examples(folder, "val"))
    values = {value for scene, _ in examples for node in scene.nodes for value in node.values}
    attribute_of: dict[object, str] = {v.partition("=")[2]: v.partition("=")[0] for v in values}
    parts = defaultdict(list)
    for scene, questions in examples:
        for question in questions:
            if question.group == group:
                parts[attribute_of.get(question.answer)].append((scene, [question]))
    if not parts:
        raise InputError(f"the split 'val' has no {group} questions; their programs give the kind")
    return [GraphQuestions(part, keep=True) for part in parts.values()]


def _with_head(trained: Trained, head: Head, data: GraphQuestions) -> Trained:
    """The same guide and traveler before another head, which chooses among `data`'s answers."""
    config = msgspec.structs.replace(trained.saved.config, heads=(head,))
    schema = msgspec.structs.replace(trained.saved.schema, answers=sorted(data.answers))
    model = SlotsModel(config, schema).eval()
    model.guide = trained.model.guide
    model.traveler = trained.model.traveler
    model.heads.adopt_gates(trained.model.heads)
    saved = Saved(config, schema, majority_answers(data))
    return dataclasses.replace(trained, saved=saved, model=model.to(trained.device), kept={})


def transfer(options: argparse.Namespace, plot: Path) -> dict[str, dict[str, float]]:
    """Trains on one kind of question, then answers the others by switching the head."""
    if datasets.recognize(options.data) not in ("clevr", datasets.BUILT_IN):
        raise InputError("the transfer study needs CLEVR or the built-in task")
    tests = {group: _transfer_tests(options.data, group) for group in _TRANSFER_HEADS}
    table = {}
    majority = {}
    for source, head in _TRANSFER_HEADS.items():
        trained = _trained(options, f"from-{head}", groups=(source,), heads=(head,))
        row = {}
        for group, parts in tests.items():
            scores = [
                _with_head(trained, _TRANSFER_HEADS[group], part).evaluate(part, allow_unknown=True)
                for part in parts
            ]
            counts = [len(part) for part in parts]
            row[group] = float(np.average([s["accuracy"] for s in scores], weights=counts))
            majority[group] = float(np.average([s["majority"]["accuracy"] for s in scores], weights=counts))
        table[f"trained on {head}"] = row
    table["majority"] = majority
    with saved_figure(plot, 6.4, 3.6) as figure:
        axes = figure.subplots()
        places = np.arange(len(tests))
        for offset, (name, row) in enumerate(table.items()):
            heights = [100 * row[g] for g in tests]
            color = "silver" if row is majority else None
            bars = axes.bar(places + 0.2 * offset - 0.3, heights, 0.19, label=name, color=color)
            axes.bar_label(bars, fmt="%.0f", fontsize=8)
        axes.set_xticks(places, [f"tested on {head}" for head in _TRANSFER_HEADS.values()])
        axes.set(ylabel="accuracy on val (%)", ylim=(0, 108))
        figure.legend(loc="outside upper center", ncols=4, fontsize=8, frameon=False)
    return table


def run(options: argparse.Namespace) -> None:
    plot = options.out / f"{options.study}.png"
    table = (path_length if options.study == "path-length" else transfer)(options, plot)
    report = {"format_version": FORMAT_VERSION, "settings": read_settings(options), "accuracy": table}
    write_atomically(plot.with_suffix(".json"), f"{json.dumps(report, indent=1)}\n".encode())
    for name, row in table.items():
        print(f"{name:18}" + "  ".join(f"{group} {value:.1%}" for group, value in row.items()))
    print(f"Drew {plot}.")
