"""What the training loop and the commands need from a family of models."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from torch import Tensor, nn

from ..errors import InputError, MissingSplit
from .loading import Batcher
from .order import BatchOrder
from .run import RunConfig
from .settings import Settings

Details = TypeVar("Details", bound=msgspec.Struct)


def read_details(config: RunConfig, layout: type[Details]) -> Details:
    try:
        return msgspec.convert(config.details, layout)
    except msgspec.ValidationError as error:
        raise InputError(f"the run's configuration is damaged: {error}") from error


def require_answers(questions: Iterable[Any], split: str) -> None:
    for question in questions:
        if question.answer is None:
            raise InputError(f"question {question.id} of the split {split!r} has no answer to learn")


class Trained(ABC):
    """A model, with all that it needs to read new data."""

    family: str  # the package that it comes from
    dataset: str
    model: Any  # an nn.Module, whose `config` is a msgspec.Struct

    @abstractmethod
    def __init__(self, config: RunConfig) -> None:
        """Builds the model with fresh weights."""

    @abstractmethod
    def read(self, folder: Path | None, split: str, settings: Settings | None = None) -> Any:
        """A split of the model's own dataset, or the part of it that `settings` choose."""

    @abstractmethod
    def evaluate(self, data: Any, predictions: Path | None = None) -> dict[str, Any]:
        """`count`, and where answers are known `accuracy`, `groups` and `majority`."""

    def check_dataset(self, found: str, folder: Path | None) -> None:
        if found != self.dataset:
            given = f"{folder} holds {found}" if folder else "no --data was given"
            raise InputError(f"the model was trained on {self.dataset}, but {given}")


class Training(ABC):
    """A model with its training data."""

    trained: Any  # a Trained
    batcher: Batcher
    order: BatchOrder
    validation: Any = None

    @staticmethod
    @abstractmethod
    def plan(model: str, folder: Path | None, overrides: dict[str, Any]) -> tuple[str, Any, Settings]:
        """The dataset's name, and the model's and the training's presets with the user's changes."""

    @staticmethod
    @abstractmethod
    def read(folder: Path | None, dataset: str, config: Any, settings: Settings) -> Any:
        """The training data."""

    @staticmethod
    @abstractmethod
    def describe(config: Any, data: Any) -> msgspec.Struct:
        """What a run must remember: the model's `config`, its vocabulary and its input's shape."""

    @abstractmethod
    def __init__(self, trained: Any, data: Any, settings: Settings) -> None: ...

    @abstractmethod
    def loss(self, model: nn.Module, batch: Any, progress: float) -> Tensor:
        """The batch's mean. `model` may be a distributed wrapper."""

    def parameter_groups(self) -> list[tuple[list[nn.Parameter], float]]:
        """Parameters, with their share of the learning rate."""
        return [([p for p in self.trained.model.parameters() if p.requires_grad], 1.0)]

    def read_validation(self, folder: Path | None, settings: Settings) -> None:
        try:
            self.validation = self.trained.read(
                folder, "val", msgspec.structs.replace(settings, fraction=1.0)
            )
        except MissingSplit:
            self.validation = None

    def validate(self) -> dict[str, Any]:
        return {} if self.validation is None else self.trained.evaluate(self.validation)
