"""Say what a file of questions, scenes, features or word vectors holds. Every record is checked."""

import argparse
from pathlib import Path

from ..data.inspection import inspect
from .report import print_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(options: argparse.Namespace) -> None:
    report = inspect(options.file)
    if options.json:
        print_json(report)
        return
    for name, value in report.items():
        shown = f"{value:,}" if type(value) is int else str(value)
        print(f"{name:18}{shown if shown.isprintable() else repr(shown)}")
