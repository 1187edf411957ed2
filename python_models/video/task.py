"""The video models as the training loop and the commands see them."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np
from torch import Tensor, nn

from .. import scores
from ..data import glove
from ..data.io.files import write_atomically
from ..data.video import datasets
from ..data.video.datasets import VideoSplit
from ..data.video.questions import COUNT_RANGE, Decoder, VideoQuestion, decoder_of
from ..data.vocabulary import list_answers, list_words
from ..training import task
from ..training.loading import evaluate_each, in_batches
from ..training.order import BatchOrder
from ..training.run import RunConfig
from ..training.settings import Settings, with_overrides
from .batches import VideoBatch, VideoBatcher
from .config import ClipRnConfig, HcrnConfig, VideoConfig, VideoSchema, preset
from .model import build_model

Config = TypeVar("Config", bound=VideoConfig)


class Saved(msgspec.Struct, Generic[Config], frozen=True):
    """The model's part of a run's configuration."""

    config: Config
    schema: VideoSchema
    majority: dict[str, str | int]  # empty if the training data is not known
    recipe: dict[str, Any] | None = None  # how `vrzoo extract` made the features


def _usual_answers(questions: Sequence[VideoQuestion]) -> dict[str, str | int]:
    return scores.usual_answers((q.group, q.answer) for q in questions if q.answer is not None)


def best_answers(decoder: Decoder, scores: Tensor) -> Tensor:
    """A class, an option or a count."""
    return scores[:, 0].round().clamp(*COUNT_RANGE).long() if decoder == "count" else scores.argmax(1)


def _score(questions: Sequence[VideoQuestion], answers: Sequence[Any]) -> dict[str, Any]:
    pairs = [(answer, question.answer) for answer, question in zip(answers, questions, strict=True)]
    found = scores.accuracy([answer == truth for answer, truth in pairs], ([q.group] for q in questions))
    if decoder_of(questions[0]) == "count":
        found["mse"] = fmean((answer - truth) ** 2 for answer, truth in pairs)
    return found


class Trained(task.Trained):
    family = "video"

    def __init__(self, config: RunConfig) -> None:
        layout: Any = Saved[HcrnConfig] if config.model == "hcrn" else Saved[ClipRnConfig]
        self.saved: Saved[Any] = task.read_details(config, layout)
        self.dataset, self.batch_size = config.dataset, config.settings.batch_size
        self.model = build_model(self.saved.config, self.saved.schema)

    def read(self, folder: Path | None, split: str, settings: Settings | None = None) -> VideoSplit:
        config = self.saved.config
        self.check_dataset(
            datasets.recognize(folder, config.task if folder or self.dataset == datasets.BUILT_IN else "")[0],
            folder,
        )
        data = datasets.load(folder, config.task, split, config.inputs, settings.groups if settings else ())
        VideoBatcher(data, config, self.saved.schema)  # which checks the features' shapes
        return data

    def answer(self, data: VideoSplit) -> list[str | int]:
        """A word, an option's number or a count, for each question."""
        model, schema = self.model, self.saved.schema
        batches = in_batches(np.arange(len(data.questions)), self.batch_size)
        batcher = VideoBatcher(data, self.saved.config, schema)
        found = evaluate_each(
            model, batcher, batches, lambda batch: best_answers(schema.decoder, model(batch[0])).tolist()
        )
        return [schema.answers[number] for number in found] if schema.decoder == "open" else found

    def evaluate(self, data: VideoSplit, predictions: Path | None = None) -> dict[str, Any]:
        answers, asked = self.answer(data), data.questions
        if predictions:
            write_atomically(
                predictions, msgspec.json.encode({q.id: a for q, a in zip(asked, answers, strict=True)})
            )
        if any(question.answer is None for question in asked):
            return {"count": len(asked)}
        usual = self.saved.majority or _usual_answers(asked)
        guessed = _score(asked, [usual.get(question.group, usual[""]) for question in asked])
        return {**_score(asked, answers), "count": len(asked), "majority": guessed}


class Training(task.Training):
    @staticmethod
    def plan(model: str, folder: Path | None, overrides: dict[str, Any]) -> tuple[str, Any, Settings]:
        dataset, chosen = datasets.recognize(folder, str(overrides.get("task", "")))
        config, training = preset(model, dataset, chosen)
        return dataset, *with_overrides(overrides | {"task": chosen}, config, Settings(**training))

    @staticmethod
    def read(folder: Path | None, dataset: str, config: VideoConfig, settings: Settings) -> VideoSplit:
        data = datasets.load(
            folder, config.task, settings.split, config.inputs, settings.groups, settings.fraction
        )
        task.require_answers(data.questions, settings.split)
        if config.text == "lstm" and (config.glove != "auto" or not data.word_vectors):
            data.word_vectors = glove.word_vectors(config.glove, folder, _words(data))
        return data

    @staticmethod
    def describe(config: VideoConfig, data: VideoSplit) -> Saved[Any]:
        decoder, labels = decoder_of(data.questions[0]), (str(question.answer) for question in data.questions)
        answers = list_answers(labels, config.most_answers) if decoder == "open" else []
        shapes = {kind: features.shape for kind, features in data.features.items()}
        schema = VideoSchema(_words(data) if config.text == "lstm" else [], answers, decoder, **shapes)
        recipe = data.features["appearance"].recipe if data.features else None
        return Saved(config, schema, _usual_answers(data.questions), recipe)

    def __init__(self, trained: Trained, data: VideoSplit, settings: Settings) -> None:
        config, schema = trained.saved.config, trained.saved.schema
        self.trained, self.batcher = trained, VideoBatcher(data, config, schema)
        self.order = BatchOrder(settings, np.array([len(question.words) for question in data.questions]))
        if config.text == "lstm":
            trained.model.text.start_from(schema.words, data.word_vectors)

    def parameter_groups(self) -> list[tuple[list[nn.Parameter], float]]:
        named = list(self.trained.model.named_parameters())
        return [
            ([p for name, p in named if not name.startswith("text.bert.")], 1.0),
            ([p for name, p in named if name.startswith("text.bert.")], self.trained.saved.config.bert_rate),
        ]

    def loss(self, model: nn.Module, batch: tuple[VideoBatch, Tensor], progress: float) -> Tensor:
        return self.trained.model.decoder.loss(model(batch[0]), batch[1])


def _words(data: VideoSplit) -> list[str]:
    heard = (cue.words for cues in (data.subtitles or {}).values() for cue in cues)
    return list_words([*(words for q in data.questions for words in (q.words, *q.options)), *heard])
