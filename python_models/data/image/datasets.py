"""Recognises a folder of image questions, and joins a split to its regions, parses and priors."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from ...errors import InputError, MissingSplit
from .. import preprocessed
from ..graph import shapes
from ..graph.datasets import BUILT_IN
from ..io.cache import cached
from ..io.files import find_files
from ..splits import is_kept
from ..text import treebank_words
from . import official, parses, pickled, priors, vqa
from .priors import Prior
from .questions import ImageQuestion, Mention
from .region_files import open_region_files
from .regions import Regions, RegionSource
from .scenes import SceneObjects, scene_regions
from .trees import Tree

_READERS = {
    "clevr": (official.CLEVR_FILES, official.read_clevr),
    "gqa": (official.GQA_FILES, official.read_gqa),
    "vqa": (vqa.QUESTION_FILES, vqa.read),
}


@dataclass
class ImageSplit:
    questions: list[ImageQuestion]
    regions: RegionSource
    trees: list[Tree] | None = None
    priors: list[Prior] | None = None
    word_vectors: dict[str, np.ndarray] = field(default_factory=dict)


def recognize(folder: Path | None) -> str:
    if folder is None:
        return BUILT_IN
    pickles = " ".join(path.name.lower() for path in find_files(folder, preprocessed.QUESTION_FILES))
    found = [name for name, (files, _) in _READERS.items() if find_files(folder, files) or name in pickles]
    if len(found) > 1:
        raise InputError(f"{folder} holds {' and '.join(found)}; name the folder of one")
    if not found:
        raise InputError(
            f"{folder} has no image dataset's files, such as CLEVR_train_questions.json, "
            "train_balanced_questions.json, v2_OpenEnded_*_questions.json or gqa_train_questions.pt"
        )
    return found[0]


def _built_in(split: str) -> ImageSplit:
    examples = list(shapes.generate(split))
    pairs = ((str(image), question) for image, (_, asked) in enumerate(examples) for question in asked)
    questions = [
        ImageQuestion(
            str(number), image, treebank_words(asked.text), str(asked.answer), (asked.group,), kind=asked.kind
        )
        for number, (image, asked) in enumerate(pairs)
    ]
    regions = ((str(image), scene_regions(scene)) for image, (scene, _) in enumerate(examples))
    return ImageSplit(questions, SceneObjects("the built-in scenes", regions))


def _images_of(split: str) -> str:
    """The split whose images these questions are about."""
    return split.removeprefix(official.HUMANS).removesuffix("-long").replace("valrep", "val")


def _read(folder: Path, split: str) -> ImageSplit:
    dataset, vectors = recognize(folder), dict[str, np.ndarray]()
    try:
        read = partial(_READERS[dataset][1], folder, split)
        questions = cached(folder, f"questions {split}", read, (ImageQuestion, Mention))
    except MissingSplit:
        if not find_files(folder, preprocessed.QUESTION_FILES):
            raise
        questions, vectors = pickled.read(folder, split)
    regions = open_region_files(folder, _images_of(split))
    if regions is None and dataset != "clevr":
        raise InputError(f"{folder} has no region features (HDF5, npz or TSV); `vrzoo extract` makes them")
    if regions is None:
        from_scenes = partial(SceneObjects.of_clevr, folder, _images_of(split))
        regions = cached(folder, f"scenes {_images_of(split)}", from_scenes, (SceneObjects, Regions))
    return ImageSplit(questions, regions, word_vectors=vectors)


def _beside(folder: Path | None, name: str) -> Path | None:
    return next(iter(find_files(folder, name)), None) if folder else None


def load(
    folder: Path | None,
    split: str,
    groups: Collection[str] = (),
    fraction: float = 1.0,
    parser: str | None = None,
) -> ImageSplit:
    """With a `parser`, even the empty one, it has trees. A file of parses comes before any parser."""
    data = _read(folder, split) if folder else _built_in(split)
    parse_file = _beside(folder, rf"(.*_)?{re.escape(split)}_parses\.\w+") if parser is not None else None
    trees = list(parses.from_file(parse_file, data.questions)) if parse_file else None

    images = {i for n, i in enumerate(sorted({q.image for q in data.questions})) if is_kept(n, fraction)}
    kept = [
        n
        for n, q in enumerate(data.questions)
        if q.image in images and (not groups or {*q.groups} & {*groups})
    ]
    if not kept:
        raise MissingSplit(f"the split {split!r} of {folder or 'the built-in task'} has no such questions")
    data.questions = [data.questions[number] for number in kept]
    if missing := sorted({question.image for question in data.questions} - data.regions.places.keys()):
        lacking = f"{len(missing):,} of the images that are asked about: {', '.join(missing[:5])}"
        raise InputError(f"{data.regions.name} lacks {lacking}")
    if trees is not None:
        data.trees = [trees[number] for number in kept]
    elif parser:
        data.trees = list(parses.parse(parser, data.questions))
    elif parser is not None:
        raise InputError(f"{folder} has no {split}_parses.txt; or use --set parser=spacy:en_core_web_sm")
    return data


def find_priors(folder: Path | None, split: str, data: ImageSplit) -> list[Prior] | None:
    """From a file, or else from the scenes or GQA's annotations."""
    if path := _beside(folder, rf"(.*_)?{re.escape(split)}_priors\.jsonl"):
        return list(priors.from_file(path, data.questions, data.regions))
    if isinstance(data.regions, SceneObjects):
        trees = data.trees or list(parses.parse(parses.CLEVR_GRAMMAR, data.questions))
        return list(priors.from_scenes(data.questions, trees, data.regions))
    graphs = _beside(folder, rf"{re.escape(split)}_sceneGraphs\.json")
    if graphs and any(question.mentions for question in data.questions):
        return list(priors.from_gqa(graphs, data.questions, data.regions))
    return None
