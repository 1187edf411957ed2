"""Prints scores for a person."""

from typing import Any


def print_scores(split: str, scores: dict[str, Any]) -> None:
    if "accuracy" not in scores:
        return
    majority = scores["majority"]
    print(f"{split} ({scores['count']:,} questions)".ljust(32) + "   model  majority")
    rows = [(name, value, majority["groups"][name]) for name, value in scores["groups"].items()]
    rows = [*(rows if len(rows) > 1 else []), ("accuracy", scores["accuracy"], majority["accuracy"])]
    rows += [
        (f"CS({k})", value, majority["consensus"][k]) for k, value in scores.get("consensus", {}).items()
    ]
    for name, accuracy, guessed in rows:
        print(f"  {name:30}{accuracy:8.2%}  {guessed:8.2%}")
    if "mse" in scores:
        print(f"  {'mean squared error':30}{scores['mse']:8.3f}  {majority['mse']:8.3f}")
    if "attention" in scores:
        print(
            f"  {'attention on the right objects':30}{scores['attention']:8.2%}  {majority['attention']:8.2%}"
        )
