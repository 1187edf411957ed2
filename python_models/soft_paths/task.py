"""Soft paths as the training loop and the commands see them."""

import copy
from pathlib import Path
from typing import Any

import msgspec
from torch import Tensor, nn

from ..data.graph import datasets
from ..data.graph.graphs import GraphQuestions
from ..data.graph.schema import Schema
from ..errors import InputError
from ..training import task
from ..training.order import BatchOrder
from ..training.run import RunConfig
from ..training.settings import Settings, with_overrides
from .batches import Batcher, GraphBatch, Targets
from .config import PRESETS, Head, SoftPathConfig
from .model import SoftPathModel
from .scoring import majority_answers, mark, mark_majority, summarize

_PENALTY_ENDS = 0.8  # of training


class Saved(msgspec.Struct, frozen=True):
    """The model's part of a run's configuration."""

    config: SoftPathConfig
    schema: Schema
    majority: dict[str, str]


class Trained(task.Trained):
    family = "soft_paths"

    def __init__(self, config: RunConfig) -> None:
        self.dataset, self.saved = config.dataset, task.read_details(config, Saved)
        self.model = SoftPathModel(self.saved.config, self.saved.schema)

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

    def read(self, folder: Path | None, split: str, settings: Settings | None = None) -> GraphQuestions:
        self.check_dataset(datasets.recognize(folder), folder)
        return datasets.load(folder, split, settings.groups if settings else ())

    def evaluate(self, data: GraphQuestions, predictions: Path | None = None) -> dict[str, Any]:
        if predictions:
            raise InputError("--predictions is for the video and image models")
        right = mark(self.model, Batcher(data, self.saved.schema))
        guessed = summarize(self.dataset, data, mark_majority(data, self.saved.majority))
        return {**summarize(self.dataset, data, right), "count": len(data), "majority": guessed}


class Training(task.Training):
    @staticmethod
    def plan(model: str, folder: Path | None, overrides: dict[str, Any]) -> tuple[str, Any, Settings]:
        dataset = datasets.recognize(folder)
        changes, training = PRESETS[dataset]
        return dataset, *with_overrides(overrides, SoftPathConfig(**changes), Settings(**training))

    @staticmethod
    def read(folder: Path | None, dataset: str, config: SoftPathConfig, settings: Settings) -> GraphQuestions:
        return datasets.load(folder, settings.split, settings.groups, settings.fraction)

    @staticmethod
    def describe(config: SoftPathConfig, data: GraphQuestions) -> Saved:
        return Saved(config, Schema.of(data), majority_answers(data))

    def __init__(self, trained: Trained, data: GraphQuestions, settings: Settings) -> None:
        self.trained, self.batcher = trained, Batcher(data, trained.saved.schema).with_targets
        self.order = BatchOrder(settings, data.length, data.nodes)

    def parameter_groups(self) -> list[tuple[list[nn.Parameter], float]]:
        return self.trained.model.parameter_groups()

    def loss(self, model: nn.Module, batch: tuple[GraphBatch, Targets], progress: float) -> Tensor:
        out = model(batch[0], progress >= self.trained.saved.config.shortcuts_from)
        surprise = -(out.prediction.likelihood(batch[1]) + 1e-6).log().mean()
        return surprise + max(0, 1 - progress / _PENALTY_ENDS) * out.penalty
