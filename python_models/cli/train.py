"""Train a model."""

import argparse
import shlex
from pathlib import Path

from ..api.families import FAMILIES
from ..api.interface import train
from ..core.errors import is_first_process
from .arguments import add_settings_arguments, read_settings
from .report import print_scores

_SETTING_FLAGS = "max_steps", "max_minutes", "checkpoint_every", "seed", "freeze", "compile"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help=f"{', '.join(FAMILIES)}, or the .py file of a model of your own")
    add("--out", type=Path, required=True, metavar="RUN", help="the folder for this run")
    add(
        "--data", type=Path, metavar="DIR", help="a dataset, or your own train.csv; default: a generated task"
    )
    add("--max-steps", type=int, metavar="N", help="default: the dataset's preset")
    add("--max-minutes", type=float, metavar="M", help="shorten the schedule to end by then")
    add("--checkpoint-every", type=int, metavar="N", help="steps between checkpoints and validations")
    add("--seed", type=int, metavar="N")
    add("--resume", action="store_true", help="continue RUN from its checkpoint, or start it")
    add(
        "--init",
        metavar="RUN",
        help="start from a run's, a shipped model's or an authors' checkpoint's weights",
    )
    add("--freeze", action="extend", nargs="+", metavar="PART", help="parts that do not learn, such as text")
    add("--compile", action="store_true", default=None, help="run the model through torch.compile")
    add_settings_arguments(parser)


def run(options: argparse.Namespace) -> None:
    flags = {name: value for name in _SETTING_FLAGS if (value := getattr(options, name)) is not None}
    if options.freeze:
        flags["freeze"] = ",".join(options.freeze)
    metrics = train(
        options.model,
        out=options.out,
        data=options.data,
        init=options.init,
        resume=options.resume,
        command=shlex.join(["vrzoo", *options.arguments]),
        **read_settings(options) | flags,
    ).metrics
    if is_first_process():
        when = f"step {metrics['step']:,}, after {metrics['seconds']:.0f} s"
        print(f"Saved the weights of {when}, in {options.out / 'model.safetensors'}.")
        if "accuracy" in metrics:
            print_scores(metrics.get("split", "val"), metrics)
