"""Finds a model's code by its name. A family is imported only when used."""

import importlib
from pathlib import Path
from typing import Any

from .errors import InputError
from .training.run import Run

FAMILIES = {"soft-paths": "soft_paths"}
FAMILIES |= dict.fromkeys(("hcrn", "cliprn-mac"), "video")
FAMILIES |= dict.fromkeys(("lognet", "mac", "updn"), "image")


def task_of(model: str) -> Any:
    """The module with the family's `Trained` and `Training`."""
    if model not in FAMILIES:
        raise InputError(f"there is no model {model!r}; the models are {', '.join(FAMILIES)}")
    return importlib.import_module(f"python_models.{FAMILIES[model]}.task")


def load(name: str | Path, data: Path | None = None) -> Any:
    """A run's folder, a shipped model's name, or an authors' checkpoint with its vocabulary in `data`."""
    if Path(name).is_file():
        trained = importlib.import_module("python_models.compat.checkpoints").load(Path(name), data)
    else:
        run = Run.find(str(name))
        config = run.read_config()
        trained = task_of(config.model).Trained(config)
        run.load_weights(trained.model)
    trained.model.eval()
    return trained
