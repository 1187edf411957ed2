"""The image models as the training loop and the Python interface see them."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, cast

import msgspec
import numpy as np
from torch import Tensor, nn

from ...core.answers import Answer, Explanation, Query
from ...core.errors import InputError
from ...core.settings import Settings, with_overrides
from ...data.folders import TABLE
from ...data.image import datasets
from ...data.image.datasets import ImageSplit
from ...data.image.questions import ImageQuestion
from ...data.image.region_files import has_region_files
from ...data.image.scenes import SceneObjects
from ...data.io.files import write_atomically
from ...data.vocabulary import list_answers
from ...features import sentences
from ...features.recipes import BACKBONE, REVISION, ImageRecipe
from ...training import scores, task
from ...training import text_tasks as tasks
from ...training.loading import evaluate_each, in_batches
from ...training.order import BatchOrder
from ...training.run import RunConfig
from ..config import UNUSED_SETTINGS, Backbone, ImageConfig, ImageSchema, preset
from ..inputs import ImageBatch, ImageTargets
from ..model import ImageModel
from . import metrics, predict
from .batches import ImageBatcher, grid_side
from .sources import ImageSource

Recipe = dict[str, Any] | None
_CONV4_GRID = ImageRecipe(grid=14, backbone=BACKBONE, stage=3, revision=REVISION)


class Saved(msgspec.Struct, frozen=True):
    """The model's part of a run's configuration."""

    config: ImageConfig
    schema: ImageSchema
    majority: dict[str, str | int]  # empty if the training data is not known
    from_scenes: bool = False  # whether the regions were a scene file's objects
    recipe: Recipe = None  # how `vrzoo extract` made the features
    layout: str = ""  # the kind of the feature files, where it is known
    multi_label: bool = False  # trained on VQA's votes, so each answer has a probability of its own


def _kind(question: ImageQuestion) -> str:
    """The majority baseline gives one answer to all questions of a kind."""
    return question.kind or question.groups[0]


def _usual_answers(data: ImageSplit) -> dict[str, str | int]:
    return scores.usual_answers(
        (_kind(question), question.answer) for question in data.questions if question.answer is not None
    )


def _load(
    folder: Path | None,
    split: str,
    config: ImageConfig,
    settings: Settings,
    recipe: Recipe,
    for_training: bool = False,
) -> ImageSplit:
    parser = config.parser if config.uses_tree else None
    return datasets.load(
        folder,
        split,
        settings.groups,
        settings.fraction,
        parser,
        recipe=recipe,
        regions=not config.question_only,
        for_training=for_training,
    )


class Trained(task.Trained):
    """An image model, with its vocabulary and the way to its features."""

    def __init__(self, config: RunConfig) -> None:
        self.saved = task.read_details(config, Saved)
        self.dataset = config.dataset
        self.batch_size = config.settings.batch_size
        self.source = ImageSource(self.saved, self.dataset)
        self.model = ImageModel(self.saved.config, self.saved.schema)

    @property
    def title(self) -> str:
        return f"{self.saved.config.backbone}, gap={self.saved.config.gap}"

    def read(self, folder: Path | None, split: str, settings: Settings | None = None) -> ImageSplit:
        self.check_dataset(datasets.recognize(folder), folder)
        data = _load(folder, split, self.saved.config, settings or Settings(), self.saved.recipe)
        self.check_features(data)
        if not self.saved.config.question_only:
            data.priors = datasets.find_priors(folder, split, data)  # only to measure the attention
        return data

    def check_features(self, data: ImageSplit) -> None:
        """Refuses features of another kind, recipe or shape than the model was trained on."""
        if not self.saved.config.question_only:
            self.source.require_own_features(data.regions)
        ImageBatcher(data, self.saved.config, self.saved.schema)

    def _answer(self, batch: tuple[ImageBatch, ImageTargets]) -> list[tuple[int, float]]:
        """Each question's class or option, and its attention on the regions that have a prior, or NaN."""
        inputs, targets = batch
        out = self.model(inputs)
        best = task.require_finite(out.logits).argmax(1).tolist()
        if targets.object_prior is None:
            return [(number, np.nan) for number in best]
        is_right = targets.object_prior > 0
        share = (out.object_attention * is_right).sum(1).masked_fill(~is_right.any(1), np.nan)
        return list(zip(best, share.tolist(), strict=True))

    def evaluate(
        self, data: ImageSplit, predictions: Path | None = None, allow_unknown: bool = False
    ) -> dict[str, Any]:
        asked = data.questions
        schema = self.saved.schema
        batcher = ImageBatcher(data, self.saved.config, schema)
        by_length = np.argsort([len(question.words) for question in asked], kind="stable")  # spares padding
        batches = in_batches(by_length, self.batch_size)
        numbers, shares = zip(*evaluate_each(self.model, batcher, batches, self._answer), strict=True)
        guesses = [schema.answers[number] for number in numbers] if schema.decoder == "open" else numbers
        doubts = sentences.doubts_about_split(asked, self.saved.config, schema.words)
        answers = tasks.without_refused(guesses, doubts, allow_unknown)
        counts = {"count": len(asked), "refused": answers.count(None)}
        if predictions:
            write_atomically(predictions, metrics.submission(self.dataset, asked, answers))
        if any(question.answer is None for question in asked):
            return counts
        usual = self.saved.majority or _usual_answers(data)
        guessed = metrics.score(asked, [usual.get(_kind(question), usual[""]) for question in asked])
        found = {**metrics.score(asked, answers), **counts, "majority": guessed}
        if grounded := [prior.objects > 0 for prior in data.priors or () if prior.objects.any()]:
            found["attention"] = float(np.nanmean(shares))
            guessed["attention"] = fmean(map(np.mean, grounded))  # what even attention would score
        return found

    def predict(self, queries: Sequence[Query]) -> list[Answer]:
        return predict.predict(self, queries)

    def explain(self, query: Query, against: task.Trained | None = None) -> Explanation:
        if against is not None and not isinstance(against, Trained):
            raise InputError("--against needs an image model")
        return predict.explain(self, query, against)

    def labels(self) -> task.Labels:
        return tasks.labels(self.model, "classifier")


class Training(task.Training):
    """An image model with its training data."""

    @staticmethod
    def plan(model: str, folder: Path | None, overrides: dict[str, Any]) -> tuple[str, Any, Settings]:
        if overrides.get("backbone", model) != model:
            raise InputError(f"to train {overrides['backbone']}, name it as the model")
        dataset = datasets.recognize(folder)
        from_scenes = dataset == "clevr" and not (folder and has_region_files(folder))
        config, training = preset(cast(Backbone, model), dataset, from_scenes)
        if folder and dataset == TABLE:
            training = tasks.table_schedule(folder, str(overrides.get("split", "train")), "image")
        return dataset, *with_overrides(overrides, config, Settings(**training))

    @staticmethod
    def unused_settings(config: ImageConfig) -> tuple[str, set[str]]:
        unused = UNUSED_SETTINGS[config.backbone] | tasks.unused_text_settings(config)
        return f"{config.backbone} with text={config.text}", unused

    @staticmethod
    def read(
        folder: Path | None, dataset: str, config: ImageConfig, settings: Settings, recipe: Recipe = None
    ) -> ImageSplit:
        if folder and dataset == TABLE and config.grid and not (recipe or has_region_files(folder)):
            recipe = msgspec.to_builtins(_CONV4_GRID)
        data = _load(folder, settings.split, config, settings, recipe, for_training=True)
        task.require_answers(data.questions, settings.split)
        if config.text == "bert":
            sentences.refuse_any(data.questions, sentences.doubts_about_split(data.questions, config, ()))
        if any(config.prior_weights):
            data.priors = datasets.find_priors(folder, settings.split, data)
            if data.priors is None:
                raise InputError(f"{folder} has no {settings.split}_priors.jsonl; `vrzoo ground` makes it")
        tasks.find_word_vectors(config, folder, data, tasks.vocabulary(config, data.questions))
        return data

    @staticmethod
    def describe(config: ImageConfig, data: ImageSplit) -> Saved:
        asked = data.questions
        words = tasks.vocabulary(config, asked)
        if asked[0].options:
            schema = ImageSchema(words, answers=[], channels=0, decoder="choice")
        else:
            given = (str(question.answer) for question in asked)
            schema = ImageSchema(
                words, list_answers(given, config.most_answers, config.least_uses), channels=0
            )
        if config.question_only:
            return Saved(config, schema, _usual_answers(data), multi_label=bool(asked[0].votes))
        first = data.regions(asked[0].image)
        side = grid_side(first) if config.grid else 0
        if config.grid and not side:
            raise InputError(
                f"grid=true needs a feature map's cells, which {data.regions.name} does not hold; "
                "`vrzoo extract --grid 14` makes them"
            )
        return Saved(
            config,
            msgspec.structs.replace(schema, channels=first.features.shape[1], grid_side=side),
            _usual_answers(data),
            from_scenes=isinstance(data.regions, SceneObjects),
            recipe=data.regions.recipe,
            layout=data.regions.layout,
            multi_label=bool(asked[0].votes),
        )

    def __init__(self, trained: Trained, data: ImageSplit, settings: Settings) -> None:
        config = trained.saved.config
        trained.check_features(data)  # a resumed run may have been given others
        self.trained = trained
        self.batcher = ImageBatcher(data, config, trained.saved.schema, settings.pad_to)
        self.capturable = not config.uses_tree  # each batch's trees have shapes of their own
        sizes = None
        if trained.saved.from_scenes and not config.batch_norm:
            sizes = np.array([data.regions(question.image).real for question in data.questions])
        lengths = np.array([len(question.words) for question in data.questions])
        self.order = BatchOrder(settings, lengths, sizes)
        if config.text == "lstm":
            trained.model.text.start_from(trained.saved.schema.words, data.word_vectors)

    def parameter_groups(self) -> list[tuple[list[nn.Parameter], float]]:
        return tasks.parameter_groups(self.trained.model, self.trained.saved.config.bert_rate)

    def loss(self, model: nn.Module, batch: tuple[ImageBatch, ImageTargets], progress: Any) -> Tensor:
        inputs, targets = batch
        return self.trained.model.loss(model(inputs), targets)
