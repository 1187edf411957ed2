"""Score a trained model on a split."""

import argparse
import json
from pathlib import Path

from accelerate import PartialState

from ..data import datasets
from ..errors import InputError
from ..soft_paths.task import Trained
from ..training.run import Run
from .report import print_scores


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="a run's folder, or a shipped model's name")
    add("--data", type=Path, metavar="DIR", help="default: the small generated task")
    add("--split", default="val", metavar="NAME", help="default: %(default)s")
    add("--json", action="store_true", help="print one JSON object")


def run(options: argparse.Namespace) -> None:
    trained, dataset = Trained.load(Run.find(options.run)), datasets.recognize(options.data)
    if dataset != trained.dataset:
        given = f"{options.data} holds {dataset}" if options.data else "no --data was given"
        raise InputError(f"{options.run} was trained on {trained.dataset}, but {given}")
    trained.model.to(PartialState().device)
    scores = trained.evaluate(datasets.load(options.data, options.split))
    if options.json:
        print(json.dumps(scores))
    else:
        print_scores(options.split, scores)
