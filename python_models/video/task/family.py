"""The video models as the training loop and the Python interface see them."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np
from torch import Tensor, nn

from ...core.answers import Answer, Explanation, Query
from ...core.errors import InputError, tell
from ...core.settings import Settings, with_overrides
from ...data.folders import TABLE
from ...data.io.files import write_atomically
from ...data.video import datasets, subtitles
from ...data.video.datasets import VideoSplit
from ...data.video.questions import VideoQuestion, decoder_of
from ...data.vocabulary import list_answers
from ...features import sentences
from ...training import scores, task
from ...training import text_tasks as tasks
from ...training.loading import evaluate_each, in_batches
from ...training.order import BatchOrder
from ...training.run import RunConfig
from ..config import ClipRnConfig, HcrnConfig, VideoConfig, VideoSchema, preset
from ..inputs import VideoBatch
from ..model import build_model
from . import predict
from .batches import VideoBatcher, too_long_subtitles
from .sources import VideoSource

Config = TypeVar("Config", bound=VideoConfig)


class Saved(msgspec.Struct, Generic[Config], frozen=True):
    """The model's part of a run's configuration."""

    config: Config
    schema: VideoSchema
    majority: dict[str, str | int]  # empty if the training data is not known
    recipe: dict[str, Any] | None = None  # how `vrzoo extract` made the features
    own_positions: bool = False  # whether a relative of BERT numbered its positions, or we did, from zero


def _usual_answers(questions: Sequence[VideoQuestion]) -> dict[str, str | int]:
    return scores.usual_answers(
        (question.group, question.answer) for question in questions if question.answer is not None
    )


def _score(questions: Sequence[VideoQuestion], answers: Sequence[Any]) -> dict[str, Any]:
    pairs = [(answer, question.answer) for answer, question in zip(answers, questions, strict=True)]
    credits = [answer == truth for answer, truth in pairs]
    found = scores.accuracy(credits, ([question.group] for question in questions))
    answered = [(answer, truth) for answer, truth in pairs if answer is not None]
    if decoder_of(questions[0]) == "count" and answered:
        found["mse"] = fmean((answer - truth) ** 2 for answer, truth in answered)
    return found


def _words(config: VideoConfig, data: VideoSplit) -> list[str]:
    heard = (cue.words for cues in (data.subtitles or {}).values() for cue in cues)
    return tasks.vocabulary(config, data.questions, heard)


def _doubts(data: VideoSplit, config: VideoConfig, known: Sequence[str]) -> list[str | None]:
    """For each question, why the model cannot read it."""
    of_wording = sentences.doubts_about_split(data.questions, config, known)
    return [
        first or second for first, second in zip(of_wording, too_long_subtitles(data, config), strict=True)
    ]


def _load(
    folder: Path | None,
    split: str,
    config: VideoConfig,
    settings: Settings,
    recipe: dict[str, Any] | None,
    for_training: bool = False,
) -> VideoSplit:
    return datasets.load(
        folder, config.task, split, config.inputs, settings.groups, settings.fraction, recipe, for_training
    )


class Trained(task.Trained):
    """A video model, with its vocabulary and the way to its features."""

    def __init__(self, config: RunConfig) -> None:
        layout: Any = Saved[HcrnConfig] if config.model == "hcrn" else Saved[ClipRnConfig]
        self.saved: Saved[Any] = task.read_details(config, layout)
        self.dataset = config.dataset
        self.batch_size = config.settings.batch_size
        self.source = VideoSource(self.saved, self.dataset)
        self.model = build_model(self.saved.config, self.saved.schema)
        if self.saved.config.text == "bert":
            self.model.text.positions_from_zero = not self.saved.own_positions

    def read(self, folder: Path | None, split: str, settings: Settings | None = None) -> VideoSplit:
        config = self.saved.config
        # Without a folder, a benchmark's task would be refused before the message that --data is missing.
        own_task = config.task if folder or self.dataset == datasets.BUILT_IN else ""
        self.check_dataset(datasets.recognize(folder, own_task)[0], folder)
        data = _load(folder, split, config, settings or Settings(), self.saved.recipe)
        self.check_features(data)
        return data

    def check_features(self, data: VideoSplit) -> None:
        """Refuses features of another recipe or shape than the model was trained on."""
        for features in data.features.values():
            self.source.require_own_recipe(features)
        VideoBatcher(data, self.saved.config, self.saved.schema)

    def answer(self, data: VideoSplit) -> list[str | int]:
        """A word, an option's number or a count, for each question."""
        schema = self.saved.schema
        batches = in_batches(np.arange(len(data.questions)), self.batch_size)
        batcher = VideoBatcher(data, self.saved.config, schema)
        found = evaluate_each(
            self.model,
            batcher,
            batches,
            lambda batch: predict.best_answers(schema.decoder, self.model(batch[0])),
        )
        return [schema.answers[number] for number in found] if schema.decoder == "open" else found

    def evaluate(
        self, data: VideoSplit, predictions: Path | None = None, allow_unknown: bool = False
    ) -> dict[str, Any]:
        asked = data.questions
        doubts = _doubts(data, self.saved.config, self.saved.schema.words)
        answers = tasks.without_refused(self.answer(data), doubts, allow_unknown)
        counts = {"count": len(asked), "refused": answers.count(None)}
        if predictions:
            by_id = {question.id: answer for question, answer in zip(asked, answers, strict=True)}
            write_atomically(predictions, msgspec.json.encode(by_id))
        if any(question.answer is None for question in asked):
            return counts
        usual = self.saved.majority or _usual_answers(asked)
        guessed = _score(asked, [usual.get(question.group, usual[""]) for question in asked])
        return {**_score(asked, answers), **counts, "majority": guessed}

    def predict(self, queries: Sequence[Query]) -> list[Answer]:
        return predict.predict(self, queries)

    def explain(self, query: Query, against: task.Trained | None = None) -> Explanation:
        if against is not None:
            raise InputError(
                "--against compares the attention of two image models, and this is a video model"
            )
        return predict.explain(self, query)

    def labels(self) -> task.Labels:
        return tasks.labels(self.model, "decoder.mlp")


class Training(task.Training):
    """A video model with its training data."""

    @staticmethod
    def plan(model: str, folder: Path | None, overrides: dict[str, Any]) -> tuple[str, Any, Settings]:
        dataset, chosen = datasets.recognize(folder, str(overrides.get("task", "")))
        config, training = preset(model, dataset, chosen)
        if folder and dataset == TABLE:
            training = tasks.table_schedule(folder, str(overrides.get("split", "train")), "video")
        return dataset, *with_overrides(overrides | {"task": chosen}, config, Settings(**training))

    @staticmethod
    def unused_settings(config: VideoConfig) -> tuple[str, set[str]]:
        name = "hcrn" if isinstance(config, HcrnConfig) else "cliprn-mac"
        return f"{name} with text={config.text}", tasks.unused_text_settings(config)

    @staticmethod
    def read(
        folder: Path | None,
        dataset: str,
        config: VideoConfig,
        settings: Settings,
        recipe: dict[str, Any] | None = None,
    ) -> VideoSplit:
        data = _load(folder, settings.split, config, settings, recipe, for_training=True)
        task.require_answers(data.questions, settings.split)
        if config.text == "bert":
            sentences.refuse_any(data.questions, _doubts(data, config, ()))
        if data.cuts_subtitles and data.subtitles:
            tell(
                f"As in the thesis, only the first {subtitles.MOST_WORDS} words of TVQA's subtitles are read."
            )
        tasks.find_word_vectors(config, folder, data, _words(config, data))
        return data

    @staticmethod
    def describe(config: VideoConfig, data: VideoSplit) -> Saved[Any]:
        decoder = decoder_of(data.questions[0])
        labels = (str(question.answer) for question in data.questions)
        answers = list_answers(labels, config.most_answers) if decoder == "open" else []
        shapes = {kind: features.shape for kind, features in data.features.items()}
        schema = VideoSchema(_words(config, data), answers, decoder, **shapes)
        recipe = data.features["appearance"].recipe if data.features else None
        return Saved(config, schema, _usual_answers(data.questions), recipe, own_positions=True)

    def __init__(self, trained: Trained, data: VideoSplit, settings: Settings) -> None:
        config = trained.saved.config
        trained.check_features(data)  # a resumed run may have been given others
        self.trained = trained
        self.batcher = VideoBatcher(data, config, trained.saved.schema, settings.pad_to)
        self.order = BatchOrder(settings, np.array([len(question.words) for question in data.questions]))
        if config.text == "lstm":
            trained.model.text.start_from(trained.saved.schema.words, data.word_vectors)

    def parameter_groups(self) -> list[tuple[list[nn.Parameter], float]]:
        return tasks.parameter_groups(self.trained.model, self.trained.saved.config.bert_rate)

    def loss(self, model: nn.Module, batch: tuple[VideoBatch, Tensor], progress: Any) -> Tensor:
        inputs, targets = batch
        return self.trained.model.decoder.loss(model(inputs), targets)
