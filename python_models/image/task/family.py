"""The records of LOGNet, MAC and UpDn."""

from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from torch import Tensor, nn

from ...core.answers import require_finite
from ...core.family import Batches, Family, Stage, Trained
from ...core.files import write_atomically
from ...data.image.datasets import ImageSplit
from ...features import sentences
from ...training import text_tasks
from ...training.loading import evaluate_each, in_batches
from ..config import Backbone, ImageConfig
from ..inputs import ImageBatch, ImageTargets
from ..model import ImageModel
from . import metrics, predict, presets, splits
from .batches import ImageBatcher


def _batches(trained: Trained, data: ImageSplit, pad_to: int) -> Batches:
    config = trained.saved.config
    batcher = splits.checked_batcher(
        trained, data, pad_to
    )  # a resumed run may have been given other features
    text_tasks.start_word_vectors(trained, data)
    lengths = np.array([len(question.words) for question in data.questions])
    sizes = None
    if trained.saved.from_scenes and not config.batch_norm:
        sizes = np.array([data.regions(question.image).real for question in data.questions])
    return Batches(batcher, lengths, sizes, capturable=not config.uses_tree)


def _loss(trained: Trained, model: nn.Module, batch: tuple[ImageBatch, ImageTargets], stage: Stage) -> Tensor:
    inputs, targets = batch
    return trained.model.loss(model(inputs), targets)


def _best(trained: Trained, batch: tuple[ImageBatch, ImageTargets]) -> list[tuple[int, float]]:
    """Each question's class or option, and its attention on the regions that have a prior, or NaN."""
    inputs, targets = batch
    out = trained.model(inputs)
    best = require_finite(out.logits).argmax(1).tolist()
    if targets.object_prior is None:
        return [(number, np.nan) for number in best]
    is_right = targets.object_prior > 0
    share = (out.object_attention * is_right).sum(1).masked_fill(~is_right.any(1), np.nan)
    return list(zip(best, share.tolist(), strict=True))


def _scores(
    trained: Trained, data: ImageSplit, predictions: Path | None, allow_unknown: bool
) -> dict[str, Any]:
    asked = data.questions
    saved = trained.saved
    batcher = ImageBatcher(data, saved.config, saved.schema)
    by_length = np.argsort([len(question.words) for question in asked], kind="stable")  # spares padding
    batches = in_batches(by_length, trained.settings.batch_size)
    numbers, shares = zip(
        *evaluate_each(trained.model, batcher, batches, partial(_best, trained)), strict=True
    )
    doubts = sentences.doubts_about_split(asked, saved.config, saved.schema.words)
    answers = text_tasks.without_refused(numbers, saved.schema, doubts, allow_unknown)
    if predictions:
        write_atomically(predictions, metrics.submission(trained.dataset, asked, answers))
    found = text_tasks.beside_majority(asked, answers, saved.majority, metrics.score)
    grounded = [prior.objects > 0 for prior in data.priors or () if prior.objects.any()]
    if grounded and "majority" in found:
        found["attention"] = float(np.nanmean(shares))
        found["majority"]["attention"] = fmean(map(np.mean, grounded))  # what even attention would score
    return found


def _family(backbone: Backbone) -> Family:
    return Family(
        name=backbone,
        config=ImageConfig,
        saved=splits.Saved,
        preset=partial(presets.preset, backbone),
        check=presets.check,
        read_training=splits.read_training,
        describe=splits.describe,
        model=lambda saved: ImageModel(saved.config, saved.schema),
        read=splits.read,
        batches=_batches,
        loss=_loss,
        scores=_scores,
        answers=predict.predict,
        drawing=predict.explain,
        parameter_groups=text_tasks.parameter_groups,
        labels=partial(text_tasks.labels, classifier="classifier"),
    )


LOGNET = _family("lognet")
MAC = _family("mac")
UPDN = _family("updn")
