"""Train a model."""

import argparse
import shlex
import time
from pathlib import Path
from typing import Any

import msgspec
import torch

from .. import families
from ..data.io.files import read_text
from ..errors import InputError
from ..training.loop import Trainer, new_accelerator
from ..training.run import Run, RunConfig
from ..training.settings import with_overrides
from .report import print_scores

_FLAGS = {
    "max_steps": "steps",
    "max_minutes": "minutes",
    "checkpoint_every": "checkpoint_every",
    "seed": "seed",
}
_MAY_CHANGE_ON_RESUME = {
    "steps",
    "epochs",
    "minutes",
    "checkpoint_every",
    "workers",
    "accumulate",
    "precision",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", choices=families.FAMILIES)
    add("--out", type=Path, required=True, metavar="RUN", help="the folder for this run")
    add("--data", type=Path, metavar="DIR", help="default: a small generated task")
    add("--max-steps", type=int, metavar="N", help="default: the dataset's preset")
    add("--max-minutes", type=float, metavar="M", help="shorten the schedule to end by then")
    add("--checkpoint-every", type=int, metavar="N", help="steps between checkpoints and validations")
    add("--seed", type=int, metavar="N")
    add("--resume", action="store_true", help="continue RUN from its checkpoint, or start it")
    add_settings_arguments(parser)


def add_settings_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--config", type=Path, metavar="FILE", help="settings in TOML, as NAME = VALUE")
    add("--set", action="extend", nargs="+", default=[], metavar="NAME=VALUE", help="change any setting")


def read_settings(options: argparse.Namespace) -> dict[str, Any]:
    """The file's, and over them those of `--set`."""
    try:
        found = msgspec.toml.decode(read_text(options.config)) if options.config else {}
    except msgspec.DecodeError as error:
        raise InputError(f"{options.config}: {error}") from error
    for pair in options.set:
        if "=" not in pair:
            raise InputError(f"--set takes NAME=VALUE, not {pair!r}")
    return found | dict(pair.split("=", 1) for pair in options.set)


def _resumed_config(run: Run, model: str, planned: Any, overrides: dict[str, Any]) -> RunConfig:
    config = run.read_config()
    if config.model != model:
        raise InputError(f"{run.folder} was started with {config.model}, not {model}")
    before = msgspec.convert(config.details["config"], type(planned)), config.settings
    after = with_overrides(overrides, *before)
    for old, new in zip(before, after, strict=True):
        for name in overrides.keys() & set(old.__struct_fields__) - _MAY_CHANGE_ON_RESUME:
            if getattr(old, name) != getattr(new, name):
                raise InputError(
                    f"{run.folder} was started with {name}={getattr(old, name)}, which cannot change"
                )
    if run.weights.exists() and not run.checkpoint.exists():
        raise InputError(f"{run.folder} is finished, and has no checkpoint to continue from")
    return msgspec.structs.replace(config, settings=after[1])


def train(
    model: str,
    folder: Path | None,
    out: Path,
    overrides: dict[str, Any],
    resume: bool = False,
    command: str = "",
) -> dict[str, Any]:
    """Returns the metrics of the weights that were saved."""
    began, run, family, config = time.monotonic(), Run(out), families.task_of(model), None
    resume = resume and run.config.exists()
    if not resume and any(path.exists() for path in (run.config, run.weights, run.checkpoint)):
        raise InputError(f"{out} already holds a run; continue it with --resume, or choose another --out")
    started = run.read_config().details["config"] if resume and run.read_config().model == model else {}
    dataset, model_config, settings = family.Training.plan(model, folder, started | overrides)
    if resume:
        config = _resumed_config(run, model, model_config, overrides)
        settings = config.settings
        if config.dataset != dataset:
            raise InputError(f"{out} was started on {config.dataset}, not {dataset}; check --data")
    accelerator = new_accelerator(settings)
    out.mkdir(parents=True, exist_ok=True)

    data = family.Training.read(folder, dataset, model_config, settings)
    if config is None:
        details = msgspec.to_builtins(family.Training.describe(model_config, data))
        config = RunConfig(model=model, dataset=dataset, command=command, settings=settings, details=details)
    torch.manual_seed(settings.seed)
    task = family.Training(family.Trained(config), data, settings)
    task.read_validation(folder, settings)
    trainer = Trainer(task, settings, run, accelerator)
    trainer.restore()
    accelerator.wait_for_everyone()  # all have looked at the folder before one writes to it
    if accelerator.is_main_process:
        run.write_config(config)
    metrics = trainer.fit(began)
    # A distributed model that outlives its process group can deadlock as it is freed.
    del trainer
    accelerator.free_memory()
    accelerator.end_training()
    return metrics if accelerator.is_main_process else {}


def run(options: argparse.Namespace) -> None:
    flags = {name: getattr(options, flag) for flag, name in _FLAGS.items()}
    overrides = read_settings(options) | {k: v for k, v in flags.items() if v is not None}
    command = shlex.join(["vrzoo", *options.arguments])
    if metrics := train(options.model, options.data, options.out, overrides, options.resume, command):
        when = f"step {metrics['step']:,}, after {metrics['seconds']:.0f} s"
        print(f"Saved the weights of {when}, in {Run(options.out).weights}.")
        print_scores("val", metrics)
