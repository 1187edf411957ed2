"""Reads a split for an image model, and describes the training one for its run."""

from pathlib import Path
from typing import Any

import msgspec

from ...core.errors import InputError
from ...core.family import Recipe, Trained
from ...core.settings import Settings
from ...data.folders import TABLE, require_dataset
from ...data.image import datasets
from ...data.image.datasets import ImageSplit
from ...data.image.region_files import has_region_files
from ...data.image.scenes import SceneObjects
from ...data.vocabulary import list_answers
from ...features import sentences
from ...features.recipes import BACKBONE, REVISION, ImageRecipe
from ...features.tables import load_images
from ...training import text_tasks
from ..config import ImageConfig, ImageSchema
from .batches import ImageBatcher, grid_side
from .sources import ImageSource

_CONV4_GRID = ImageRecipe(grid=14, backbone=BACKBONE, stage=3, revision=REVISION)


class Saved(msgspec.Struct, frozen=True):
    """The model's part of a run's configuration."""

    config: Any  # an `ImageConfig`
    schema: ImageSchema
    majority: dict[str, str | int]  # empty if the training data is not known
    from_scenes: bool = False  # whether the regions were a scene file's objects
    recipe: Recipe = None  # how `vrzoo extract` made the features
    layout: str = ""  # the kind of the feature files, where it is known
    multi_label: bool = False  # trained on VQA's votes, so each answer has a probability of its own


def _load(
    folder: Path | None,
    split: str,
    config: ImageConfig,
    settings: Settings,
    recipe: Recipe,
    for_training: bool,
) -> ImageSplit:
    return load_images(
        folder,
        split,
        recipe=recipe,
        regions=not config.question_only,
        groups=settings.groups,
        fraction=settings.fraction,
        parser=config.parser if config.uses_tree else None,
        for_training=for_training,
    )


def checked_batcher(trained: Trained, data: ImageSplit, pad_to: int = 1) -> ImageBatcher:
    """Refuses features of another kind, recipe or shape than the model was trained on."""
    if not trained.saved.config.question_only:
        ImageSource(trained).require_own_features(data.regions)
    return ImageBatcher(data, trained.saved.config, trained.saved.schema, pad_to)


def read(trained: Trained, folder: Path | None, split: str, settings: Settings) -> ImageSplit:
    require_dataset(trained.dataset, datasets.recognize(folder), folder)
    data = _load(folder, split, trained.saved.config, settings, trained.saved.recipe, for_training=False)
    checked_batcher(trained, data)
    data.priors = datasets.find_priors(folder, split, data)  # only to measure the attention
    return data


def read_training(folder: Path | None, config: ImageConfig, settings: Settings, recipe: Recipe) -> ImageSplit:
    is_table = datasets.recognize(folder) == TABLE
    if folder and is_table and config.grid and not (recipe or has_region_files(folder)):
        recipe = msgspec.to_builtins(_CONV4_GRID)
    data = _load(folder, settings.split, config, settings, recipe, for_training=True)
    text_tasks.require_answers(data.questions, settings.split)
    if config.text == "bert":
        sentences.refuse_any(data.questions, sentences.doubts_about_split(data.questions, config, ()))
    if any(config.prior_weights):
        data.priors = datasets.find_priors(folder, settings.split, data)
        if data.priors is None:
            raise InputError(f"{folder} has no {settings.split}_priors.jsonl; `vrzoo ground` makes it")
    text_tasks.find_word_vectors(config, folder, data, text_tasks.vocabulary(config, data.questions))
    return data


def describe(config: ImageConfig, data: ImageSplit) -> Saved:
    asked = data.questions
    words = text_tasks.vocabulary(config, asked)
    if asked[0].options:
        schema = ImageSchema(words, answers=[], channels=0, decoder="choice")
    else:
        given = (str(question.answer) for question in asked)
        schema = ImageSchema(words, list_answers(given, config.most_answers, config.least_uses), channels=0)
    if config.question_only:
        return Saved(config, schema, text_tasks.usual_answers_of(asked), multi_label=bool(asked[0].votes))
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
        text_tasks.usual_answers_of(asked),
        from_scenes=isinstance(data.regions, SceneObjects),
        recipe=data.regions.recipe,
        layout=data.regions.layout,
        multi_label=bool(asked[0].votes),
    )
