"""Prints scores for a person."""

from typing import Any


def print_scores(split: str, scores: dict[str, Any]) -> None:
    majority = scores["majority"]
    print(f"{split} ({scores['count']:,} questions)".ljust(28) + "accuracy  majority")
    rows = [(name, value, majority["groups"][name]) for name, value in scores["groups"].items()]
    for name, accuracy, guessed in [*rows, ("overall", scores["accuracy"], majority["accuracy"])]:
        print(f"  {name:26}{accuracy:8.2%}  {guessed:8.2%}")
