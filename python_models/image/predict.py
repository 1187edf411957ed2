"""Answers one question about one image or scene."""

import importlib
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import torch
from accelerate.utils import send_to_device

from ..data.image import parses
from ..data.image.datasets import ImageSplit
from ..data.image.questions import ImageQuestion
from ..data.image.regions import Regions
from ..data.image.scenes import SceneObjects
from ..data.image.trees import fit_parse
from ..data.text import Words, question_words
from ..data.vocabulary import refuse_unknown
from ..errors import InputError
from .batches import ImageBatcher
from .model import ImageOutput
from .task import Trained


class Answer(NamedTuple):
    value: str
    probability: float
    words: Words
    entities: list[str]  # what the backbone attends to: the words, and with a tree its phrases too
    regions: Regions
    output: ImageOutput  # of a batch of one, on the CPU

    def __str__(self) -> str:
        return f"{self.value} ({self.probability:.0%})"


def detect(trained: Trained, image: Path) -> Regions:
    """With the detector that made the model's training features."""
    if trained.saved.recipe is None:
        raise InputError(
            "the model's features did not come from `vrzoo extract`, so it cannot read a raw image"
        )
    images = importlib.import_module("python_models.extraction.images")  # slow to import
    recipe = msgspec.convert(trained.saved.recipe, images.ImageRecipe)
    found = images.RegionExtractor(recipe, next(trained.model.parameters()).device)(image)
    return Regions(found["features"], found["boxes"], len(found["boxes"]))


@torch.no_grad()
def ask(
    trained: Trained,
    regions: Regions,
    question: str,
    *,
    parse: str | None = None,
    allow_unknown: bool = False,
) -> Answer:
    """`parse` is in Penn brackets, for a model with a tree and no parser."""
    model, config, schema = trained.model, trained.saved.config, trained.saved.schema
    words = question_words(question, "the question")
    if not allow_unknown:
        refuse_unknown("question", words, schema.words)
    data = ImageSplit([ImageQuestion("", "", words, None)], SceneObjects("the image", [("", regions)]))
    if config.uses_tree and not (parse or config.parser):
        raise InputError("this model reads a parse of the question; add --parse '(ROOT ...)'")
    if config.uses_tree:
        data.trees = (
            [fit_parse(parse, words, "--parse")] if parse else [*parses.parse(config.parser, data.questions)]
        )
    entities = [" ".join(words[slice(*span)]) for span in data.trees[0].spans] if data.trees else list(words)
    batch = ImageBatcher(data, config, schema)(np.arange(1))[0]
    out = send_to_device(model(send_to_device(batch, next(model.parameters()).device)), "cpu")
    chance, best = out.logits[0].softmax(0).max(0)
    return Answer(schema.answers[int(best)], float(chance), words, entities, regions, out)
