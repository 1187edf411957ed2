"""Prints results for a person."""

import json
import sys
from contextlib import AbstractContextManager, redirect_stdout
from typing import Any

from vrkernels._files import as_json_values

from ..core.answers import Answer
from ..core.errors import printable


def notes_aside() -> AbstractContextManager[Any]:
    """Keeps standard output for the result: what is printed meanwhile goes to standard error."""
    return redirect_stdout(sys.stderr)


def _print_row(name: str, model: float | None, majority: float | None, form: str = "8.2%") -> None:
    cells = ("-".rjust(8) if value is None else format(value, form) for value in (model, majority))
    print(f"  {printable(name):30}{'  '.join(cells)}")


def print_refusals(scores: dict[str, Any]) -> None:
    if refused := scores.get("refused"):
        print(
            f"The model refused {refused:,} of the questions; `evaluate --allow-unknown` takes its guesses."
        )


def print_scores(split: str, scores: dict[str, Any]) -> None:
    majority = scores["majority"]
    print(f"{split} ({scores['count']:,} questions)".ljust(32) + "   model  majority")
    if len(scores["groups"]) > 1:
        for name, accuracy in scores["groups"].items():
            _print_row(name, accuracy, majority["groups"][name])
    _print_row("accuracy", scores["accuracy"], majority["accuracy"])
    if "f1" in scores:
        for name, f1 in scores.get("f1_groups", {}).items() if len(scores["groups"]) > 1 else ():
            _print_row(f"F1, {name}", f1, majority["f1_groups"][name])
        _print_row("F1", scores["f1"], majority.get("f1"))
    for size, consensus in scores.get("consensus", {}).items():
        _print_row(f"CS({size})", consensus, majority["consensus"][size])
    if "mse" in scores:
        _print_row("mean squared error", scores["mse"], majority["mse"], "8.3f")
    if "attention" in scores:
        _print_row("attention on the right objects", scores["attention"], majority["attention"])
    print_refusals(scores)


def fields_of(answer: Answer) -> dict[str, Any]:
    several = {"answers": answer.answers} if len(answer.answers) > 1 else {}
    doubts = {"warnings": answer.warnings} if answer.warnings else {}
    return {"answer": answer.answer, "probability": answer.probability, **several, **doubts}


def print_json(value: Any) -> None:
    print(json.dumps(as_json_values(value)))
