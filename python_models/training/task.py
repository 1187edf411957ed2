"""What the training loop and the commands need from a family of models."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import torch
from torch import Tensor, nn

from ..core.answers import Answer, Explanation, Query
from ..core.errors import InputError, MissingSplit, tell
from ..core.settings import Settings
from ..data.folders import TABLE
from .loading import Batcher
from .order import BatchOrder
from .run import RunConfig

Details = TypeVar("Details", bound=msgspec.Struct)
Labels = dict[str, dict[int, Sequence[str]]]  # a weight's key, one of its axes, and each index's name
# These describe a dataset rather than a model, so fine-tuning does not take them over.
_SETTINGS_OF_THE_DATA = {"task", "glove", "parser", "most_answers", "least_uses"}


def read_details(config: RunConfig, layout: type[Details]) -> Details:
    """The model's part of a run's configuration, as its family's struct."""
    try:
        return msgspec.convert(config.details, layout)
    except msgspec.ValidationError as error:
        raise InputError(f"the run's configuration is damaged: {error}") from error


def require_answers(questions: Iterable[Any], split: str) -> None:
    for question in questions:
        if question.answer is None:
            raise InputError(f"question {question.id} of the split {split!r} has no answer to learn")


def require_finite(scores: Tensor) -> Tensor:
    """Refuses NaN, in which `argmax` would still find an answer. This waits for the device."""
    if not scores.isfinite().all():
        raise InputError("the model's output is not finite; its input may hold huge numbers, or NaN")
    return scores


class Trained(ABC):
    """A model, with all that it needs to read new data."""

    dataset: str
    record: RunConfig  # set by `families.build`
    files: Sequence[Path] = ()  # that it was loaded from
    saved: Any  # what `Training.describe` gave
    model: Any  # an nn.Module, whose `config` is a msgspec.Struct

    @abstractmethod
    def __init__(self, config: RunConfig) -> None:
        """Builds the model with fresh weights."""

    @abstractmethod
    def read(self, folder: Path | None, split: str, settings: Settings | None = None) -> Any:
        """A split of the model's own dataset, or the part of it that `settings` choose."""

    @abstractmethod
    def evaluate(
        self, data: Any, predictions: Path | None = None, allow_unknown: bool = False
    ) -> dict[str, Any]:
        """Scores what `predict` would answer. A refusal counts as wrong.

        Gives `count` and `refused`, and where answers are known `accuracy`, `groups` and `majority`.
        """

    @abstractmethod
    def predict(self, queries: Sequence[Query]) -> list[Answer]:
        """Answers them as one batch. The caller turns gradients off, and reports the warnings."""

    @abstractmethod
    def explain(self, query: Query, against: "Trained | None" = None) -> Explanation:
        """Draws what the answer rests on, beside another model's if one is given."""

    @abstractmethod
    def labels(self) -> Labels:
        """The weights with an axis of words, answers or the like, which fine-tuning matches by name."""

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters()).device

    def check_dataset(self, found: str, folder: Path | None) -> None:
        if self.dataset and found != self.dataset:  # an authors' checkpoint may not name one
            given = f"{folder} holds {found}" if folder else "no --data was given"
            trained_on = "a table of your own" if self.dataset == TABLE else self.dataset
            raise InputError(f"the model was trained on {trained_on}, but {given}")


class Training(ABC):
    """A model with its training data."""

    trained: Any  # a Trained
    batcher: Batcher
    order: BatchOrder
    validation: Any = None
    validation_split: str
    capturable: bool = True  # whether padding leaves batches few enough shapes for CUDA graphs

    @staticmethod
    @abstractmethod
    def plan(model: str, folder: Path | None, overrides: dict[str, Any]) -> tuple[str, Any, Settings]:
        """The dataset's name, and the model's and the training's presets with the user's changes."""

    @staticmethod
    @abstractmethod
    def unused_settings(config: Any) -> tuple[str, set[str]]:
        """What this kind of model is called, and the settings of its `config` that it does not read."""

    @staticmethod
    @abstractmethod
    def read(folder: Path | None, dataset: str, config: Any, settings: Settings, recipe: Any = None) -> Any:
        """The training data. Features that it lacks are extracted with `recipe`, if one is given."""

    @staticmethod
    @abstractmethod
    def describe(config: Any, data: Any) -> msgspec.Struct:
        """What a run must remember: the model's `config`, its vocabulary and its input's shape."""

    @staticmethod
    def inherited(config: Any) -> dict[str, Any]:
        """Those of a trained model's settings that a run which starts from its weights takes over."""
        settings = msgspec.structs.asdict(config)
        return {name: value for name, value in settings.items() if name not in _SETTINGS_OF_THE_DATA}

    @staticmethod
    def extended(saved: Any, earlier: Any) -> Any:
        """`saved`, with the words and answers of the model that it starts from too."""
        joined = {
            kind: list(dict.fromkeys([*own, *getattr(earlier.schema, kind)]))
            for kind in ("words", "answers")
            if (own := getattr(saved.schema, kind))  # BERT lists no words, and multiple choice no answers
        }
        return msgspec.structs.replace(saved, schema=msgspec.structs.replace(saved.schema, **joined))

    @abstractmethod
    def __init__(self, trained: Any, data: Any, settings: Settings) -> None:
        """Sets `trained`, `batcher` and `order`. The batcher pads lengths to `settings.pad_to`."""

    def enter(self, progress: float) -> Hashable:
        """Makes the choices that Python takes for the next step, and returns them.

        A step is replayed as a CUDA graph only while they stay the same.
        """
        return None

    @abstractmethod
    def loss(self, model: nn.Module, batch: Any, progress: Tensor) -> Tensor:
        """The batch's mean, without waiting for the device.

        `model` may be a distributed wrapper. `progress` is a scalar on the device, from 0 to 1.
        """

    def parameter_groups(self) -> list[tuple[list[nn.Parameter], float]]:
        """Parameters, with their share of the learning rate."""
        return [([weight for weight in self.trained.model.parameters() if weight.requires_grad], 1.0)]

    def read_validation(self, folder: Path | None, settings: Settings) -> None:
        """Reads `val_split`, or else the split that belongs with the training one: `valA` with `trainA`."""
        self.validation_split = settings.val_split or settings.split.replace("train", "val")
        if self.validation_split == settings.split and not settings.val_split:
            tell(
                f"No split belongs with {settings.split!r}; to validate, name one with --set val_split=NAME."
            )
            return
        try:
            whole = msgspec.structs.replace(settings, fraction=1.0)
            self.validation = self.trained.read(folder, self.validation_split, whole)
        except MissingSplit as missing:
            if settings.val_split:
                raise
            tell(f"Training without validation: {missing}.")

    def validate(self) -> dict[str, Any]:
        if self.validation is None:
            return {}
        return {"split": self.validation_split, **self.trained.evaluate(self.validation)}
