"""The table of families, and the making of a model from its run's record."""

import importlib.util
import os
import sys
from pathlib import Path
from typing import Any

import msgspec

from ..core.errors import InputError
from ..core.family import Family, Trained
from ..core.settings import checked
from ..image.task.family import LOGNET, MAC, UPDN
from ..soft_paths.task.family import SOFT_PATHS
from ..training.run import RunConfig
from ..video.task.family import CLIPRN_MAC, HCRN

_SHIPPED_FAMILIES = SOFT_PATHS, HCRN, CLIPRN_MAC, LOGNET, MAC, UPDN
FAMILIES = {family.name: family for family in _SHIPPED_FAMILIES}

Model = str | os.PathLike[str] | Family  # a name in `FAMILIES`, a Python file with a `FAMILY`, or the record


def _in_file(path: Path) -> Family:
    spec = importlib.util.spec_from_file_location(f"vrzoo_model_{path.stem}", path)
    if not (path.is_file() and spec and spec.loader):
        raise InputError(f"there is no file {path}")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)  # annotations are resolved there
    spec.loader.exec_module(module)
    if not isinstance(family := getattr(module, "FAMILY", None), Family):
        raise InputError(f"{path} must set FAMILY to a python_models.Family")
    return family


def find_family(model: Model) -> Family:
    if isinstance(model, str) and model in FAMILIES:
        return FAMILIES[model]
    if not isinstance(model, Family) and not str(model).endswith(".py"):
        raise InputError(
            f"there is no model {model!r}; the models are {', '.join(FAMILIES)}, or a .py file of your own"
        )
    family = model if isinstance(model, Family) else _in_file(Path(model))
    if FAMILIES.get(family.name, family) is not family:  # its runs would open as the other model
        raise InputError(f"the zoo has a model named {family.name!r}; give yours another name")
    return family


def read_saved(family: Family, record: RunConfig) -> Any:
    """The model's part of a run's record, as its family's struct."""
    family = family.on(record.dataset)
    settings = record.details["config"]
    try:
        config = checked(settings, type(family.config(**settings)))
        return msgspec.convert(record.details | {"config": config}, family.saved)
    except (TypeError, ValueError) as error:
        raise InputError(f"the run's configuration is damaged: {error}") from error


def build(family: Family, record: RunConfig) -> Trained:
    """With fresh weights."""
    family = family.on(record.dataset)
    saved = read_saved(family, record)
    return Trained(family, record.dataset, saved, family.model(saved), record.settings, record.data)
