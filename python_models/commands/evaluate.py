"""Score a trained model on a split."""

import argparse
import json
from pathlib import Path

import torch
from accelerate import PartialState

from .. import families
from .report import print_scores


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="a run's folder, a shipped model's name, or an authors' checkpoint")
    add("--data", type=Path, metavar="DIR", help="default: the small generated task")
    add("--split", default="val", metavar="NAME", help="default: %(default)s")
    add(
        "--predictions",
        type=Path,
        metavar="FILE",
        help="also write the answers, as the dataset's server wants",
    )
    add("--json", action="store_true", help="print one JSON object")


def run(options: argparse.Namespace) -> None:
    state = PartialState(cpu=not torch.accelerator.is_available())
    trained = families.load(options.run, options.data)
    trained.model.to(state.device)
    data = trained.read(options.data, options.split)
    scores = trained.evaluate(data, options.predictions if state.is_main_process else None)
    if state.is_main_process and options.json:
        print(json.dumps(scores))
    elif state.is_main_process:
        print_scores(options.split, scores)
        if "accuracy" not in scores:
            print(f"The {scores['count']:,} questions have no answers to score; --predictions writes ours.")
    state.destroy_process_group()
