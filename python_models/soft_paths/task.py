"""Soft paths as the training loop and the commands see them."""

import copy
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from ..data import datasets
from ..data.batcher import Batcher
from ..data.graphs import GraphQuestions
from ..data.schema import Schema
from ..errors import InputError
from ..training.order import BatchOrder
from ..training.run import Run, RunConfig
from ..training.settings import Settings, with_overrides
from .config import PRESETS, Head, SoftPathConfig
from .model import SoftPathModel
from .scoring import majority_answers, mark, mark_majority, summarize

NAME = "soft-paths"
_PENALTY_ENDS = 0.8  # of training


class Saved(msgspec.Struct, frozen=True):
    """The model's part of a run's configuration."""

    config: SoftPathConfig
    schema: Schema
    majority: dict[str, str]


class Trained:
    """A model with all that it needs to read new data."""

    def __init__(self, config: RunConfig) -> None:
        try:
            self.saved = msgspec.convert(config.details, Saved)
        except msgspec.ValidationError as error:
            raise InputError(f"the run's configuration is damaged: {error}") from error
        self.dataset = config.dataset
        self.model = SoftPathModel(self.saved.config, self.saved.schema)

    @classmethod
    def load(cls, run: Run) -> "Trained":
        trained = cls(run.read_config())
        run.load_weights(trained.model)
        trained.model.eval()
        return trained

    def with_head(self, head: Head, data: GraphQuestions) -> "Trained":
        """The same guide and traveler before another head, which chooses among `data`'s answers."""
        other = copy.copy(self)
        config = msgspec.structs.replace(self.saved.config, heads=(head,))
        schema = msgspec.structs.replace(self.saved.schema, answers=sorted(data.answers))
        other.saved = Saved(config, schema, majority_answers(data))
        other.model = SoftPathModel(config, schema).eval()
        other.model.guide, other.model.traveler = self.model.guide, self.model.traveler
        other.model.heads.adopt_gates(self.model.heads)
        other.model.to(next(self.model.parameters()).device)
        return other

    def evaluate(self, data: GraphQuestions) -> dict[str, Any]:
        right = mark(self.model, Batcher(data, self.saved.schema))
        guessed = summarize(self.dataset, data, mark_majority(data, self.saved.majority))
        return {**summarize(self.dataset, data, right), "count": len(data), "majority": guessed}


class Training:
    """Implements `training.loop.Task`."""

    def __init__(self, config: RunConfig, data: GraphQuestions, validation: GraphQuestions | None) -> None:
        torch.manual_seed(config.settings.seed)
        self.trained, self.validation = Trained(config), validation
        self.model = self.trained.model
        self.batcher = Batcher(data, self.model.schema)
        self.order = BatchOrder(config.settings, data.length, data.nodes)
        self.parameter_groups = self.model.parameter_groups()

    def loss(self, model: nn.Module, index: np.ndarray, progress: float) -> Tensor:
        device = next(model.parameters()).device
        out = model(self.batcher(index).to(device), progress >= self.model.config.likeness_from)
        likelihood = out.prediction.likelihood(self.batcher.targets(index).to(device))
        return -(likelihood + 1e-6).log().mean() + max(0, 1 - progress / _PENALTY_ENDS) * out.penalty

    def validate(self) -> dict[str, Any]:
        return {} if self.validation is None else self.trained.evaluate(self.validation)


def plan(folder: Path | None, overrides: dict[str, Any]) -> tuple[str, SoftPathConfig, Settings]:
    """The dataset's name, and its preset with the user's changes."""
    dataset = datasets.recognize(folder)
    model, training = PRESETS[dataset]
    return dataset, *with_overrides(overrides, SoftPathConfig(**model), Settings(**training))


def describe(config: SoftPathConfig, data: GraphQuestions) -> dict[str, Any]:
    return msgspec.to_builtins(Saved(config, Schema.of(data), majority_answers(data)))
