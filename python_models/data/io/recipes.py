"""A feature file from `vrzoo extract` records its format version and how it was made."""

import json
from typing import Any

import h5py

from ...errors import InputError
from .files import decode
from .hdf5 import Hdf5

FORMAT_VERSION = 1


def write_recipe(file: h5py.File, recipe: dict[str, Any]) -> None:
    file.attrs.update(format_version=FORMAT_VERSION, recipe=json.dumps(recipe))


def read_recipe(file: Hdf5) -> dict[str, Any] | None:
    """None for a file from elsewhere."""
    attributes = file.file.attrs
    if "recipe" not in attributes:
        return None
    if (version := attributes.get("format_version")) != FORMAT_VERSION:
        raise InputError(f"{file.path} has format version {version}; this vrkernels reads {FORMAT_VERSION}")
    return decode(attributes["recipe"], dict[str, Any], file.path)
