"""The model zoo: models on `vrkernels.nn`, their data readers, training and `vrzoo`.

>>> model = python_models.load("soft-paths-clevr")
>>> model.predict("How many cubes are there?", scene="examples/scene.json").answer
"""

import importlib
from typing import TYPE_CHECKING, Any

from .core.errors import InputError, InputWarning

if TYPE_CHECKING:
    from .api.interface import evaluate, load, train
    from .api.predictor import Predictor
    from .core.answers import Answer
    from .core.family import Family

__all__ = ["Answer", "Family", "InputError", "InputWarning", "Predictor", "evaluate", "load", "train"]
# Imported at first use, as they bring PyTorch and the zoo's other dependencies with them.
_HOMES = dict.fromkeys(("evaluate", "load", "train"), "api.interface")
_HOMES |= {"Predictor": "api.predictor", "Answer": "core.answers", "Family": "core.family"}


if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
