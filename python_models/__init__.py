"""The model zoo: models on `vrkernels.nn`, their data readers, training and `vrzoo`.

>>> model = python_models.load("soft-paths-clevr")
>>> model.predict("How many cubes are there?", scene="examples/scene.json").answer
"""

from typing import TYPE_CHECKING

from .core.errors import InputError, InputWarning
from .core.lazy import at_first_use

if TYPE_CHECKING:
    from .api.interface import evaluate, load, train
    from .api.predictor import Predictor
    from .core.answers import Answer
    from .core.family import Family

__all__ = ["Answer", "Family", "InputError", "InputWarning", "Predictor", "evaluate", "load", "train"]
_HOMES = dict.fromkeys(("evaluate", "load", "train"), ".api.interface")
_HOMES |= {"Predictor": ".api.predictor", "Answer": ".core.answers", "Family": ".core.family"}

if not TYPE_CHECKING:  # or a type checker would accept any name
    __getattr__ = at_first_use(__name__, _HOMES)  # they bring PyTorch and the zoo's other dependencies


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
