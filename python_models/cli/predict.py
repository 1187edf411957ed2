"""Answer a typed question, or a table of them, about a scene, an image or a video."""

import argparse
from pathlib import Path

from ..api.interface import load
from ..core.answers import Answer
from ..core.errors import printable
from .arguments import add_context_arguments, context_of
from .report import fields_of, notes_aside, print_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    asked = parser.add_mutually_exclusive_group(required=True)
    asked.add_argument("--question", metavar="TEXT")
    asked.add_argument(
        "--questions",
        type=Path,
        metavar="FILE",
        help="a table with a question column, and optionally graph, image or video, and option_0...",
    )
    add_context_arguments(parser)


def _print_table(answered: list[tuple[str, Answer]], as_json: bool) -> None:
    if as_json:
        rows = [{"question": question, **fields_of(answer)} for question, answer in answered]
        print_json({"count": len(rows), "answers": rows})
        return
    for question, answer in answered:
        print(printable(" ".join(question.split())), printable(str(answer)), sep="\t")


def run(options: argparse.Namespace) -> None:
    with notes_aside():
        predictor = load(options.run, data=options.data, model=options.model)
        if options.questions:
            answered = predictor.predict_table(options.questions, **context_of(options))
        else:
            answer = predictor.predict(options.question, **context_of(options))
    if options.questions:
        _print_table(answered, options.json)
    elif options.json:
        print_json(fields_of(answer))
    else:
        print(printable(str(answer)))
