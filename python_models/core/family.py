"""A family is one record of its parts. The trainer, the predictor and the commands know only the record."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from .answers import Answer, Explanation, Query
from .settings import Settings

AxisNames = dict[str, dict[int, Sequence[str]]]  # a weight's key, one of its axes, and each index's name
ParameterGroups = list[tuple[list[nn.Parameter], float]]  # weights, with their share of the learning rate
Recipe = dict[str, Any] | None  # how `vrzoo extract` made the features, if it did


class Preset(NamedTuple):
    """What suits a data folder, before the user's changes."""

    dataset: str
    model: dict[str, Any]  # changes to the defaults of the model's config
    training: dict[str, Any]  # and to those of `Settings`


class Batches(NamedTuple):
    """A training split, ready to be drawn from."""

    make: Callable[[np.ndarray], Any]  # the inputs and targets of the examples with these numbers
    lengths: np.ndarray  # of each example's question
    sizes: np.ndarray | None = None  # if a batch should hold examples of similar size
    capturable: bool = True  # whether padding leaves few enough shapes for CUDA graphs


class Stage(NamedTuple):
    """How far training has come."""

    progress: Tensor  # a scalar on the device, from 0 to 1
    choices: Any  # what `Family.choices` gave


def _with_earlier_words(saved: Any, earlier: Any) -> Any:
    joined = {
        kind: list(dict.fromkeys([*own, *getattr(earlier.schema, kind)]))
        for kind in ("words", "answers")
        if (own := getattr(saved.schema, kind))  # BERT lists no words, and multiple choice no answers
    }
    return msgspec.structs.replace(saved, schema=msgspec.structs.replace(saved.schema, **joined))


@dataclass(frozen=True, kw_only=True)
class Family:
    """All that the zoo needs to train a model, score it, ask it and explain its answers.

    Attributes:
        name: What a run records as its model.
        config: Makes the model's config, a `msgspec.Struct`, from settings by keyword.
        saved: The struct of what a run remembers. It has a `config`, and a `schema` with the `words` and
            the `answers`.
        preset: From the data folder, the user's settings, and the config of the model that the run starts
            from, if any.
        check: Refuses a config that does not suit the dataset, or a given setting that it would ignore.
        read_training: The training data, from the folder, the config, the settings, and the recipe of any
            features that must be extracted. The data has a `fingerprint()`.
        describe: Makes `saved` from the config and the training data.
        model: Builds the `nn.Module` from `saved`.
        read: A split for a trained model, or the part of it that the settings choose.
        batches: From the training data, with lengths rounded up to a multiple. It is called once, before
            the first step.
        loss: A batch's mean, without waiting for the device. The module may be a distributed wrapper.
        scores: Of what `answers` would give on a split, with a file for the predictions and `allow_unknown`.
            It has `count` and `refused`, and where answers are known `accuracy`, `groups` and `majority`.
        answers: To one batch of queries. The caller turns gradients off, and reports the warnings.
        drawing: Shows what an answer rests on, beside another model's if one is given.
        parameter_groups: The weights, with their share of the learning rate.
        choices: Those that Python takes at some progress. A CUDA graph is replayed only while they stay.
        labels: The weights with an axis of words, answers or the like, which fine-tuning matches by name.
            Without them, it needs the same words and answers.
        extended: `saved`, with the words and answers of the model that the run starts from too.
        concluded: `saved`, with what only the trained model can show of its training data.
        variants: For some datasets, the record that takes over from this one, under the same name.
    """

    name: str
    config: Callable[..., Any]
    saved: type[msgspec.Struct]
    preset: Callable[[Path | None, Mapping[str, Any], Any], Preset]
    check: Callable[[Any, str, Collection[str]], None]

    read_training: Callable[[Path | None, Any, Settings, Recipe], Any]
    describe: Callable[[Any, Any], Any]
    model: Callable[[Any], nn.Module]
    read: Callable[[Trained, Path | None, str, Settings], Any]

    batches: Callable[[Trained, Any, int], Batches]
    loss: Callable[[Trained, nn.Module, Any, Stage], Tensor]
    scores: Callable[[Trained, Any, Path | None, bool], dict[str, Any]]
    answers: Callable[[Trained, Sequence[Query]], list[Answer]]
    drawing: Callable[[Trained, Query, Trained | None], Explanation]

    parameter_groups: Callable[[Any], ParameterGroups]
    choices: Callable[[Any, float], Hashable] = lambda config, progress: None
    labels: Callable[[Any], AxisNames] | None = None
    extended: Callable[[Any, Any], Any] = _with_earlier_words
    concluded: Callable[[Trained, Any], Any] | None = None
    variants: Mapping[str, Family] = field(default_factory=dict, compare=False)

    def on(self, dataset: str) -> Family:
        return self.variants.get(dataset, self)


@dataclass
class Trained:
    """A model, with all that it needs to read new data."""

    family: Family
    dataset: str  # empty if an authors' checkpoint does not say
    saved: Any  # what `Family.describe` gave
    model: Any  # an nn.Module
    settings: Settings  # of its training
    fingerprints: Mapping[str, dict[str, str]] = field(default_factory=dict)  # of the splits that it saw
    files: Sequence[Path] = ()  # that it was loaded from
    kept: dict[Hashable, Any] = field(default_factory=dict)  # what is slow to make, such as a detector

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters()).device

    def read(self, folder: Path | None, split: str, settings: Settings | None = None) -> Any:
        return self.family.read(self, folder, split, settings or Settings())

    def evaluate(
        self, data: Any, predictions: Path | None = None, allow_unknown: bool = False
    ) -> dict[str, Any]:
        return self.family.scores(self, data, predictions, allow_unknown)


def labelled_rows(layer: str, names: Sequence[str]) -> AxisNames:
    """For a linear layer with an output for each name."""
    return {f"{layer}.weight": {0: names}, f"{layer}.bias": {0: names}}
