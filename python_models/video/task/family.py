"""The records of HCRN and ClipRN+MAC, and of any other module that answers questions about videos."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import msgspec
import numpy as np
from torch import Tensor, nn

from ...core.family import Batches, Family, Stage, Trained
from ...core.files import write_atomically
from ...data.video.datasets import VideoSplit
from ...data.video.questions import VideoQuestion, decoder_of
from ...training import text_tasks
from ...training.loading import evaluate_each, in_batches
from ...training.scores import accuracy
from ..cliprn import ClipRnMac
from ..config import ClipRnConfig, HcrnConfig, VideoConfig
from ..hcrn.model import Hcrn
from ..inputs import VideoBatch
from . import predict, presets, splits
from .batches import VideoBatcher
from .loss import answer_loss


def _batches(trained: Trained, data: VideoSplit, pad_to: int) -> Batches:
    batcher = splits.checked_batcher(
        trained, data, pad_to
    )  # a resumed run may have been given other features
    text_tasks.start_word_vectors(trained, data)
    return Batches(batcher, np.array([len(question.words) for question in data.questions]))


def _loss(trained: Trained, model: nn.Module, batch: tuple[VideoBatch, Tensor], stage: Stage) -> Tensor:
    inputs, targets = batch
    return answer_loss(trained.saved.config, trained.saved.schema, model(inputs), targets)


def _score(questions: Sequence[VideoQuestion], answers: Sequence[Any]) -> dict[str, Any]:
    pairs = [(answer, question.answer) for answer, question in zip(answers, questions, strict=True)]
    credits = [answer == truth for answer, truth in pairs]
    found = accuracy(credits, ([question.group] for question in questions))
    answered = [(answer, truth) for answer, truth in pairs if answer is not None]
    if decoder_of(questions[0]) == "count" and answered:
        found["mse"] = fmean((answer - truth) ** 2 for answer, truth in answered)
    return found


def _scores(
    trained: Trained, data: VideoSplit, predictions: Path | None, allow_unknown: bool
) -> dict[str, Any]:
    asked = data.questions
    saved = trained.saved

    def best(batch: tuple[VideoBatch, Tensor]) -> list[int]:
        return predict.best_answers(saved.schema.decoder, trained.model(batch[0]))

    batcher = VideoBatcher(data, saved.config, saved.schema)
    batches = in_batches(np.arange(len(asked)), trained.settings.batch_size)
    numbers = evaluate_each(trained.model, batcher, batches, best)
    doubts = splits.doubts_about_videos(data, saved.config, saved.schema.words)
    answers = text_tasks.without_refused(numbers, saved.schema, doubts, allow_unknown)
    if predictions:
        by_id = {question.id: answer for question, answer in zip(asked, answers, strict=True)}
        write_atomically(predictions, msgspec.json.encode(by_id))
    return text_tasks.beside_majority(asked, answers, saved.majority, _score)


def _build(module: Callable[..., nn.Module], saved: splits.Saved) -> nn.Module:
    model: Any = module(saved.config, saved.schema)
    if saved.config.text == "bert" and not saved.own_positions:
        model.text.positions_from_zero = True
    return model


def video_family(name: str, config: type[VideoConfig], module: Callable[..., nn.Module]) -> Family:
    """The record of a model that answers questions about videos.

    Args:
        name: What its runs record as their model.
        config: Its settings, as a subclass of `VideoConfig`.
        module: Takes a config and a `VideoSchema`. Called with a `VideoBatch`, it gives the scores
            `[B, answers]` or `[B, options]`, or counts `[B, 1]`.
    """
    return Family(
        name=name,
        config=config,
        saved=splits.Saved,
        preset=presets.general,
        check=lambda config, dataset, given: text_tasks.refuse_unused(name, config, given),
        read_training=splits.read_training,
        describe=splits.describe,
        model=partial(_build, module),
        read=splits.read,
        batches=_batches,
        loss=_loss,
        scores=_scores,
        answers=predict.predict,
        drawing=predict.explain,
        parameter_groups=text_tasks.parameter_groups,
    )


_LABELS = partial(text_tasks.labels, classifier="decoder.mlp")
HCRN = dataclasses.replace(video_family("hcrn", HcrnConfig, Hcrn), preset=presets.hcrn, labels=_LABELS)
CLIPRN_MAC = dataclasses.replace(
    video_family("cliprn-mac", ClipRnConfig, ClipRnMac), preset=presets.cliprn, labels=_LABELS
)
