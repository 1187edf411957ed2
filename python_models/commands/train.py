"""Train a model."""

import argparse
import shlex
import time
from pathlib import Path
from typing import Any

import msgspec
import torch
from accelerate import Accelerator

from ..data import datasets
from ..errors import InputError, MissingSplit
from ..soft_paths import task
from ..training.loop import Trainer
from ..training.run import Run, RunConfig
from ..training.settings import with_overrides
from .report import print_scores

_FLAGS = {
    "max_steps": "steps",
    "max_minutes": "minutes",
    "checkpoint_every": "checkpoint_every",
    "seed": "seed",
}
_MAY_CHANGE_ON_RESUME = {"steps", "minutes", "checkpoint_every"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", choices=[task.NAME])
    add("--out", type=Path, required=True, metavar="RUN", help="the folder for this run")
    add("--data", type=Path, metavar="DIR", help="default: a small generated task")
    add("--max-steps", type=int, metavar="N", help="default: the dataset's preset")
    add("--max-minutes", type=float, metavar="M", help="shorten the schedule to end by then")
    add("--checkpoint-every", type=int, metavar="N", help="steps between checkpoints and validations")
    add("--seed", type=int, metavar="N")
    add("--resume", action="store_true", help="continue RUN from its checkpoint, or start it")
    add_settings_argument(parser)


def add_settings_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set", action="extend", nargs="+", default=[], metavar="NAME=VALUE", help="change any setting"
    )


def parse_settings(pairs: list[str]) -> dict[str, Any]:
    for pair in pairs:
        if "=" not in pair:
            raise InputError(f"--set takes NAME=VALUE, not {pair!r}")
    return dict(pair.split("=", 1) for pair in pairs)


def _resumed_config(run: Run, dataset: str, overrides: dict[str, Any]) -> RunConfig:
    config = run.read_config()
    if config.dataset != dataset:
        raise InputError(f"{run.folder} was started on {config.dataset}, not {dataset}; check --data")
    before = task.Trained(config).saved.config, config.settings
    after = with_overrides(overrides, *before)
    for old, new in zip(before, after, strict=True):
        for name in overrides.keys() & set(old.__struct_fields__) - _MAY_CHANGE_ON_RESUME:
            if getattr(old, name) != getattr(new, name):
                raise InputError(
                    f"{run.folder} was started with {name}={getattr(old, name)}, which cannot change"
                )
    return msgspec.structs.replace(config, settings=after[1])


def train(
    folder: Path | None, out: Path, overrides: dict[str, Any], resume: bool = False, command: str = ""
) -> dict[str, Any]:
    """Returns the last validation's metrics."""
    began, run = time.monotonic(), Run(out)
    accelerator = Accelerator(cpu=not torch.accelerator.is_available())
    dataset, model_config, settings = task.plan(folder, overrides)
    config = _resumed_config(run, dataset, overrides) if resume and run.config.exists() else None
    if config is None and any(path.exists() for path in (run.config, run.weights, run.checkpoint)):
        raise InputError(f"{out} already holds a run; continue it with --resume, or choose another --out")
    if config is not None:
        settings = config.settings
        if run.weights.exists() and not run.checkpoint.exists():
            raise InputError(f"{out} is finished, and has no checkpoint to continue from")
    out.mkdir(parents=True, exist_ok=True)

    data = datasets.load(folder, settings.split, settings.groups)
    try:
        validation = datasets.load(folder, "val", settings.groups)
    except MissingSplit:
        validation = None
    if config is None:
        details = task.describe(model_config, data)
        config = RunConfig(
            model=task.NAME, dataset=dataset, command=command, settings=settings, details=details
        )
    trainer = Trainer(task.Training(config, data, validation), settings, run, accelerator)
    trainer.restore()
    accelerator.wait_for_everyone()  # all have looked at the folder before one writes to it
    if accelerator.is_main_process:
        run.write_config(config)
    metrics = trainer.fit(began)
    accelerator.end_training()
    return metrics if accelerator.is_main_process else {}


def run(options: argparse.Namespace) -> None:
    flags = {name: getattr(options, flag) for flag, name in _FLAGS.items()}
    overrides = parse_settings(options.set) | {k: v for k, v in flags.items() if v is not None}
    command = shlex.join(["vrzoo", *options.arguments])
    if metrics := train(options.data, options.out, overrides, options.resume, command):
        took = f"{metrics['step']:,} steps in {metrics['seconds']:.0f} s"
        print(f"Trained {took}. Saved {Run(options.out).weights}.")
        if "accuracy" in metrics:
            print_scores("val", metrics)
