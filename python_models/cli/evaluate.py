"""Score a trained model on a split."""

import argparse
from pathlib import Path

from ..api.interface import evaluate
from ..core.errors import is_first_process
from .arguments import add_run_arguments
from .report import notes_aside, print_json, print_refusals, print_scores


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_run_arguments(parser)
    add("--data", type=Path, metavar="DIR", help="default: the small generated task")
    add("--split", default="val", metavar="NAME", help="default: %(default)s")
    add(
        "--predictions",
        type=Path,
        metavar="FILE",
        help="also write the answers, as the dataset's server wants",
    )
    add("--allow-unknown", action="store_true", help="score a guess where `predict` would refuse")
    add("--json", action="store_true", help="print one JSON object")


def run(options: argparse.Namespace) -> None:
    with notes_aside():
        scores = evaluate(
            options.run,
            data=options.data,
            split=options.split,
            predictions=options.predictions,
            allow_unknown=options.allow_unknown,
            model=options.model,
        )
    if not is_first_process():
        return
    if options.json:
        print_json(scores)
    elif "accuracy" in scores:
        print_scores(options.split, scores)
    else:
        print(f"The {scores['count']:,} questions have no answers to score; --predictions writes ours.")
        print_refusals(scores)
