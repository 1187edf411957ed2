"""Answer a typed question, or a table of them, about a scene, an image or a video."""

import argparse
from pathlib import Path
from typing import Any

from ..api.interface import load
from ..api.predictor import Context
from ..core.answers import Answer
from ..core.errors import printable
from ..core.strict_json import print_json
from .report import notes_aside


def add_context_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="a run's folder, a shipped model's name, or an authors' checkpoint")
    add(
        "--scene",
        "--graph",
        type=Path,
        metavar="FILE",
        help="a graph, a scene, or a dataset's file of scenes",
    )
    add("--index", metavar="ID", help="which scene of the file (default: the first)")
    add("--frame", type=int, metavar="N", help="COG's current frame, from 0 (default: the last)")
    add("--image", type=Path, metavar="FILE", help="or with --data, its id in the feature files")
    add("--video", type=Path, metavar="FILE", help="or with --data, its id in the feature files")
    add("--data", type=Path, metavar="DIR", help="with feature files, and an authors' *_vocab.json")
    add("--subtitles", type=Path, metavar="FILE", help="the video's, in SubRip's format")
    add("--motion", metavar="MODULE:FUNCTION", help="your own motion backbone, if `extract` used one")
    add("--parse", metavar="TREE", help="the question in Penn brackets, for GAP without a parser")
    add("--options", nargs="+", metavar="TEXT", help="for multiple choice")
    add("--allow-unknown", action="store_true", help="guess, with a warning, rather than refuse")
    add("--json", action="store_true", help="print one JSON object")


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


def context_of(options: argparse.Namespace) -> Any:
    return {name: getattr(options, name) for name in Context.__annotations__}


def fields_of(answer: Answer) -> dict[str, Any]:
    doubts = {"warnings": answer.warnings} if answer.warnings else {}
    return {"answer": answer.answer, "probability": answer.probability, **doubts}


def _print_table(answered: list[tuple[str, Answer]], as_json: bool) -> None:
    if as_json:
        rows = [{"question": question, **fields_of(answer)} for question, answer in answered]
        print_json({"count": len(rows), "answers": rows})
        return
    for question, answer in answered:
        print(printable(" ".join(question.split())), printable(str(answer)), sep="\t")


def run(options: argparse.Namespace) -> None:
    with notes_aside():
        predictor = load(options.run, data=options.data)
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
