"""Finds a model's code by its name. A family is imported only when used."""

import importlib
from pathlib import Path
from typing import Any

from ..core.errors import InputError
from ..training.run import Run, RunConfig, require_finite_weights

FAMILIES = {"soft-paths": "soft_paths"}
FAMILIES |= dict.fromkeys(("hcrn", "cliprn-mac"), "video")
FAMILIES |= dict.fromkeys(("lognet", "mac", "updn"), "image")


def task_of(model: str) -> Any:
    """The module with the family's `Trained` and `Training`."""
    if model not in FAMILIES:
        raise InputError(f"there is no model {model!r}; the models are {', '.join(FAMILIES)}")
    return importlib.import_module(f"python_models.{FAMILIES[model]}.task.family")


def build(config: RunConfig) -> Any:
    """The family's `Trained`, with fresh weights."""
    trained = task_of(config.model).Trained(config)
    trained.record = config
    return trained


def load(name: str | Path, data: Path | None = None) -> Any:
    """A run's folder, a shipped model's name, or an authors' checkpoint with its vocabulary in `data`."""
    if Path(name).is_file():
        trained = importlib.import_module("python_models.api.authors_checkpoints").load(Path(name), data)
        require_finite_weights(trained.model.state_dict(), Path(name))
        trained.files = Path(name), *Path(name).parent.glob("*vocab*.json")
    else:
        run = Run.find(str(name))
        trained = build(run.read_config())
        run.load_weights(trained.record, trained.model)
        trained.files = run.files
    trained.model.eval()
    return trained
