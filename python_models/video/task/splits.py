"""Reads a split for a video model, and describes the training one for its run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from ...core.family import Recipe, Trained
from ...core.settings import Settings
from ...data.folders import require_dataset
from ...data.video import datasets
from ...data.video.datasets import VideoSplit
from ...data.video.questions import decoder_of
from ...data.vocabulary import list_answers
from ...features import sentences
from ...features.tables import load_videos
from ...training import text_tasks
from ..config import VideoConfig, VideoSchema
from .batches import VideoBatcher, too_long_subtitles
from .sources import VideoSource


class Saved(msgspec.Struct, frozen=True):
    """The model's part of a run's configuration."""

    config: Any  # a `VideoConfig`
    schema: VideoSchema
    majority: dict[str, str | int]  # empty if the training data is not known
    recipe: dict[str, Any] | None = None  # how `vrzoo extract` made the features
    own_positions: bool = False  # whether a relative of BERT numbered its positions, or we did, from zero


def _words(config: VideoConfig, data: VideoSplit) -> list[str]:
    heard = (cue.words for cues in (data.subtitles or {}).values() for cue in cues)
    return text_tasks.vocabulary(config, data.questions, heard)


def doubts_about_videos(data: VideoSplit, config: VideoConfig, known: Sequence[str]) -> list[str | None]:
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
    recipe: Recipe,
    for_training: bool,
) -> VideoSplit:
    chosen = {"groups": settings.groups, "fraction": settings.fraction, "for_training": for_training}
    return load_videos(folder, config.task, split, config.inputs, recipe=recipe, **chosen)


def checked_batcher(trained: Trained, data: VideoSplit, pad_to: int = 1) -> VideoBatcher:
    """Refuses features of another recipe or shape than the model was trained on."""
    for features in data.features.values():
        VideoSource(trained).require_own_recipe(features)
    return VideoBatcher(data, trained.saved.config, trained.saved.schema, pad_to)


def read(trained: Trained, folder: Path | None, split: str, settings: Settings) -> VideoSplit:
    config = trained.saved.config
    # Without a folder, a benchmark's task would be refused before the message that --data is missing.
    own_task = config.task if folder or trained.dataset == datasets.BUILT_IN else ""
    require_dataset(trained.dataset, datasets.recognize(folder, own_task)[0], folder)
    data = _load(folder, split, config, settings, trained.saved.recipe, for_training=False)
    checked_batcher(trained, data)
    return data


def read_training(folder: Path | None, config: VideoConfig, settings: Settings, recipe: Recipe) -> VideoSplit:
    data = _load(folder, settings.split, config, settings, recipe, for_training=True)
    text_tasks.require_answers(data.questions, settings.split)
    if config.text == "bert":
        sentences.refuse_any(data.questions, doubts_about_videos(data, config, ()))
    text_tasks.find_word_vectors(config, folder, data, _words(config, data))
    return data


def describe(config: VideoConfig, data: VideoSplit) -> Saved:
    decoder = decoder_of(data.questions[0])
    labels = (str(question.answer) for question in data.questions)
    answers = list_answers(labels, config.most_answers) if decoder == "open" else []
    shapes = {kind: features.shape for kind, features in data.features.items()}
    schema = VideoSchema(_words(config, data), answers, decoder, **shapes)
    recipe = data.features["appearance"].recipe if data.features else None
    return Saved(config, schema, text_tasks.usual_answers_of(data.questions), recipe, own_positions=True)
