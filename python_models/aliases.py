"""Keeps released import paths working. An old path gives the very module that the new one gives."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

_PREFIX = "python_models."
MOVED = {
    "data.ai2d": "data.graph.ai2d",
    "data.batcher": "soft_paths.batches",
    "data.cache": "data.io.cache",
    "data.clevr": "data.graph.clevr",
    "data.cog": "data.graph.cog",
    "data.datasets": "data.graph.datasets",
    "data.files": "data.io.files",
    "data.gqa": "data.graph.gqa",
    "data.graphs": "data.graph.graphs",
    "data.hdf5": "data.io.hdf5",
    "data.media": "data.io.media",
    "data.pickles": "data.io.pickles",
    "data.recipes": "data.io.recipes",
    "data.scene_files": "data.graph.scene_files",
    "data.schema": "data.graph.schema",
    "data.shapes": "data.graph.shapes",
    "data.tables": "data.io.tables",
    "image.asking": "image.predict",
    "soft_paths.asking": "soft_paths.predict",
    "video.asking": "video.predict",
}


class _MovedModules:
    """Python's finder and loader for the paths in `MOVED`. It imports nothing until one is asked for."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name.startswith(_PREFIX) and name.removeprefix(_PREFIX) in MOVED:
            return ModuleSpec(name, self)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        # An import gives whatever `sys.modules` holds under its name afterwards.
        new_name = _PREFIX + MOVED[placeholder.__name__.removeprefix(_PREFIX)]
        sys.modules[placeholder.__name__] = importlib.import_module(new_name)


def install() -> None:
    """Lets the old paths be imported from now on."""
    sys.meta_path.insert(0, _MovedModules())
