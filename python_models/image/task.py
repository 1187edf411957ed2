"""The image models as the training loop and the commands see them."""

from pathlib import Path
from statistics import fmean
from typing import Any, cast

import msgspec
import numpy as np
from torch import Tensor, nn

from .. import scores
from ..data import glove
from ..data.image import datasets
from ..data.image.datasets import ImageSplit
from ..data.image.region_files import has_region_files
from ..data.image.scenes import SceneObjects
from ..data.io.files import write_atomically
from ..data.vocabulary import list_answers, list_words
from ..errors import InputError
from ..training import task
from ..training.loading import evaluate_each, in_batches
from ..training.order import BatchOrder
from ..training.run import RunConfig
from ..training.settings import Settings, with_overrides
from . import metrics
from .batches import ImageBatch, ImageBatcher, ImageTargets
from .config import Backbone, ImageConfig, ImageSchema, preset
from .model import ImageModel


class Saved(msgspec.Struct, frozen=True):
    """The model's part of a run's configuration."""

    config: ImageConfig
    schema: ImageSchema
    majority: dict[str, str]  # empty if the training data is not known
    from_scenes: bool = False  # whether the regions were a scene file's objects
    recipe: dict[str, Any] | None = None  # how `vrzoo extract` made the features


def _usual_answers(data: ImageSplit) -> dict[str, str]:
    return scores.usual_answers(
        (q.kind or q.groups[0], q.answer) for q in data.questions if q.answer is not None
    )


def _load(folder: Path | None, split: str, config: ImageConfig, settings: Settings) -> ImageSplit:
    parser = config.parser if config.uses_tree else None
    return datasets.load(folder, split, settings.groups, settings.fraction, parser)


class Trained(task.Trained):
    family = "image"

    def __init__(self, config: RunConfig) -> None:
        self.dataset, self.batch_size = config.dataset, config.settings.batch_size
        self.saved = task.read_details(config, Saved)
        self.model = ImageModel(self.saved.config, self.saved.schema)

    def read(self, folder: Path | None, split: str, settings: Settings | None = None) -> ImageSplit:
        self.check_dataset(datasets.recognize(folder), folder)
        data = _load(folder, split, self.saved.config, settings or Settings())
        ImageBatcher(data, self.saved.config, self.saved.schema)  # which checks the features' width
        data.priors = datasets.find_priors(folder, split, data)  # only to measure the attention
        return data

    def _answer(self, batch: tuple[ImageBatch, ImageTargets]) -> list[tuple[int, float]]:
        """Each question's class, and its attention on the regions that have a prior, or NaN."""
        out, prior = self.model(batch[0]), batch[1].object_prior
        right = out.object_attention * 0 if prior is None else (prior > 0).float()
        share = (out.object_attention * right).sum(1) / right.amax(1)
        return list(zip(out.logits.argmax(1).tolist(), share.tolist(), strict=True))

    def evaluate(self, data: ImageSplit, predictions: Path | None = None) -> dict[str, Any]:
        asked, batcher = data.questions, ImageBatcher(data, self.saved.config, self.saved.schema)
        batches = in_batches(np.argsort([len(q.words) for q in asked], kind="stable"), self.batch_size)
        numbers, shares = zip(*evaluate_each(self.model, batcher, batches, self._answer), strict=True)
        answers = [self.saved.schema.answers[number] for number in numbers]
        if predictions:
            write_atomically(predictions, metrics.submission(self.dataset, asked, answers))
        if any(question.answer is None for question in asked):
            return {"count": len(asked)}
        usual = self.saved.majority or _usual_answers(data)
        guessed = metrics.score(asked, [usual.get(q.kind or q.groups[0], usual[""]) for q in asked])
        found = {**metrics.score(asked, answers), "count": len(asked), "majority": guessed}
        if grounded := [prior.objects > 0 for prior in data.priors or () if prior.objects.any()]:
            found["attention"], guessed["attention"] = (
                float(np.nanmean(shares)),
                fmean(map(np.mean, grounded)),
            )
        return found


class Training(task.Training):
    @staticmethod
    def plan(model: str, folder: Path | None, overrides: dict[str, Any]) -> tuple[str, Any, Settings]:
        if overrides.get("backbone", model) != model:
            raise InputError(f"to train {overrides['backbone']}, name it as the model")
        dataset = datasets.recognize(folder)
        config, training = preset(cast(Backbone, model), dataset, not (folder and has_region_files(folder)))
        return dataset, *with_overrides(overrides, config, Settings(**training))

    @staticmethod
    def read(folder: Path | None, dataset: str, config: ImageConfig, settings: Settings) -> ImageSplit:
        data = _load(folder, settings.split, config, settings)
        task.require_answers(data.questions, settings.split)
        if any(config.prior_weights):
            data.priors = datasets.find_priors(folder, settings.split, data)
            if data.priors is None:
                raise InputError(f"{folder} has no {settings.split}_priors.jsonl; `vrzoo ground` makes it")
        if config.glove != "auto" or not data.word_vectors:
            data.word_vectors = glove.word_vectors(
                config.glove, folder, list_words(q.words for q in data.questions)
            )
        return data

    @staticmethod
    def describe(config: ImageConfig, data: ImageSplit) -> Saved:
        asked, regions = data.questions, data.regions
        answers = list_answers((str(q.answer) for q in asked), config.most_answers, config.least_uses)
        schema = ImageSchema(
            list_words(q.words for q in asked), answers, regions(asked[0].image).features.shape[1]
        )
        return Saved(config, schema, _usual_answers(data), isinstance(regions, SceneObjects), regions.recipe)

    def __init__(self, trained: Trained, data: ImageSplit, settings: Settings) -> None:
        config, schema = trained.saved.config, trained.saved.schema
        self.trained, self.batcher = trained, ImageBatcher(data, config, schema)
        sizes = None
        if trained.saved.from_scenes and not config.batch_norm:
            sizes = np.array([data.regions(question.image).real for question in data.questions])
        self.order = BatchOrder(
            settings, np.array([len(question.words) for question in data.questions]), sizes
        )
        trained.model.text.start_from(schema.words, data.word_vectors)

    def loss(self, model: nn.Module, batch: tuple[ImageBatch, ImageTargets], progress: float) -> Tensor:
        return self.trained.model.loss(model(batch[0]), batch[1])
