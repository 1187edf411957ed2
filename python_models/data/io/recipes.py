"""A feature file from `vrzoo extract` records its format version and how it was made."""

import json
from collections.abc import Collection
from typing import Any

import h5py

from ...core.errors import InputError
from .files import decode
from .hdf5 import Hdf5

FORMAT_VERSION = 1


def write_recipe(file: h5py.File, recipe: dict[str, Any]) -> None:
    """Stores the recipe and the format's version as the file's attributes."""
    file.attrs.update(format_version=FORMAT_VERSION, recipe=json.dumps(recipe))


def read_recipe(file: Hdf5) -> dict[str, Any] | None:
    """None for a file from elsewhere."""
    attributes = file.attributes()
    if "recipe" not in attributes:
        return None
    if (version := attributes.get("format_version")) != FORMAT_VERSION:
        raise InputError(f"{file.path} has format version {version}; this vrkernels reads {FORMAT_VERSION}")
    return decode(attributes["recipe"], dict[str, Any], file.path)


def recipe_differences(
    wanted: dict[str, Any] | None, found: dict[str, Any] | None, ignored: Collection[str] = ()
) -> list[str]:
    """In words; empty if the two give the same features. An older recipe's absent fields count as 0 or ""."""
    if wanted is None or found is None:
        return [] if wanted == found else ["only one of the two came from `vrzoo extract`"]
    return [
        f"{name} is {found.get(name, 0)!r}, not {wanted.get(name, 0)!r}"
        for name in wanted | found
        if name not in ignored and (wanted.get(name) or None) != (found.get(name) or None)
    ]
