"""Joins a split of image questions to its regions, parses and priors."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from ...core.digests import digest, feature_digests
from ...core.errors import InputError, MissingSplit
from ...core.text import treebank_words
from ...core.trees import Tree
from .. import folders, preprocessed
from ..graph import shapes
from ..io.cache import cached
from ..io.files import find_files, find_optional_file
from ..io.question_tables import holds_out
from ..splits import chosen_places, split_name, splits_named, splits_of_file
from . import official, parses, pickled, priors, table, vqa
from .priors import Prior
from .questions import ImageQuestion, Mention
from .region_files import open_region_files
from .regions import Regions, RegionSource
from .scenes import SceneObjects, scene_regions

BUILT_IN = folders.BUILT_IN["image"]
_ENDINGS = {"parses": r"\w+", "priors": "jsonl", "sceneGraphs": "json"}
_READERS = {"clevr": official.read_clevr, "gqa": official.read_gqa, "vqa": vqa.read}


@dataclass
class ImageSplit:
    """A split's questions, with all that a model reads for them. Trees and priors are in their order."""

    questions: list[ImageQuestion]
    regions: RegionSource
    trees: list[Tree] | None = None
    priors: list[Prior] | None = None
    word_vectors: dict[str, np.ndarray] = field(default_factory=dict)
    image_digests: dict[str, str] = field(default_factory=dict)  # where the regions follow from the files

    def fingerprint(self) -> dict[str, str]:
        """Checksums of the content, which are the same for a copy of the data."""
        contents = [
            (asked.image, asked.words, asked.options, asked.answer, asked.votes) for asked in self.questions
        ]
        found = {"questions": digest(contents)}
        images = sorted({question.image for question in self.questions})
        if self.image_digests:  # another machine extracts slightly other numbers
            found["regions"] = digest([self.image_digests[image] for image in images])
        elif not self.regions.places:  # the model sees the question alone
            return found
        elif isinstance(self.regions, SceneObjects):  # which are all in memory
            found["regions"] = digest([self._checksum(image) for image in images])
        else:
            found |= feature_digests("regions", images, self._checksum)
        return found

    def _checksum(self, image: str) -> str:
        return digest(*self.regions(image))


def recognize(folder: Path | None) -> str:
    """The name of the folder's image dataset."""
    return folders.recognize(folder, "image")


def _built_in(split: str) -> ImageSplit:
    questions: list[ImageQuestion] = []
    regions = {}
    for number, (scene, about_scene) in enumerate(shapes.generate(split)):
        image = str(number)
        regions[image] = scene_regions(scene)
        for asked in about_scene:
            question = ImageQuestion(
                id=str(len(questions)),
                image=image,
                words=treebank_words(asked.text),
                answer=str(asked.answer),
                groups=(asked.group,),
                kind=asked.kind,
            )
            questions.append(question)
    return ImageSplit(questions, SceneObjects("the built-in scenes", regions.items()))


def _images_of(split: str) -> str:
    """The split whose images these questions are about."""
    return split.removeprefix(official.HUMANS).removesuffix("-long").replace("valrep", "val")


def _no_regions() -> RegionSource:
    return SceneObjects("no regions", [])


def _read_benchmark(folder: Path, dataset: str, split: str) -> ImageSplit:
    try:
        read = partial(_READERS[dataset], folder, split)
        return ImageSplit(cached(folder, f"questions {split}", read, (ImageQuestion, Mention)), _no_regions())
    except MissingSplit:
        if not find_files(folder, preprocessed.QUESTION_FILES):
            raise
    questions, vectors = pickled.read(folder, split)
    return ImageSplit(questions, _no_regions(), word_vectors=vectors)


def _clevr_regions(folder: Path, split: str) -> RegionSource:
    """CLEVR numbers each split's images from 0, so features must say which split they are of."""
    regions = open_region_files(folder, split, ids_restart=True)
    if regions is None:
        from_scenes = partial(SceneObjects.of_clevr, folder, split)
        return cached(folder, f"scenes {split}", from_scenes, (SceneObjects, Regions))
    files_name_it = any(splits_of_file(path, folder) for path in regions.paths)
    images_name_it = any(split.lower() in splits_named(name) for name in regions.places)
    question_files = find_files(folder, r".*clevr.*(questions\.(json|pt)|Humans-\w+\.json)")
    is_alone = len({name for path in question_files for name in splits_named(path.name)}) <= 1
    if not (files_name_it or images_name_it or is_alone or split == "train"):
        raise InputError(
            f"{regions.name} does not say which split's features it holds, and CLEVR's splits share their "
            f"image ids; name each split's own, as in {split}_features.h5"
        )
    return regions


def _benchmark_regions(folder: Path, dataset: str, split: str) -> RegionSource:
    if dataset == "clevr":
        return _clevr_regions(folder, split)
    regions = open_region_files(folder, split)
    if regions is None:
        raise InputError(f"{folder} has no region features (HDF5, npz or TSV); `vrzoo extract` makes them")
    return regions


def _beside(folder: Path | None, split: str, content: str) -> Path | None:
    """A file that goes with a split's questions. A held-out `val` shares those of `train`."""
    if folder is None:
        return None
    name = rf"(.*_)?{re.escape(split)}_{content}\.{_ENDINGS[content]}"
    found = find_optional_file(folder, name, f"file of {split} {content}")
    if found is None and split == "val" and recognize(folder) == folders.TABLE and holds_out(folder, split):
        return _beside(folder, "train", content)
    return found


def _require_regions(data: ImageSplit) -> None:
    if missing := sorted({question.image for question in data.questions} - data.regions.places.keys()):
        lacking = f"{len(missing):,} of the images that are asked about: {', '.join(missing[:5])}"
        raise InputError(f"{data.regions.name} lacks {lacking}")


def load(
    folder: Path | None,
    split: str,
    groups: Collection[str] = (),
    fraction: float = 1.0,
    parser: str | None = None,
    regions: bool = True,
    for_training: bool = False,
) -> ImageSplit:
    """Reads a split. It has trees unless `parser` is None: from a file of parses, or else by that parser.

    A table of the user's comes without regions, as they may have to be made. So does any split without
    `regions`. Training needs each of the `groups`.
    """
    dataset = recognize(folder)
    if folder is None:
        data = _built_in(split)
    elif dataset == folders.TABLE:
        data = ImageSplit(table.read(folder, split), _no_regions())
    else:
        data = _read_benchmark(folder, dataset, split)
    kept = chosen_places(data.questions, groups, fraction, for_training, split_name(folder, split))

    if parser is not None and (parse_file := _beside(folder, split, "parses")):
        trees = list(parses.from_file(parse_file, data.questions, numbered=dataset == folders.TABLE))
        data.trees = [trees[number] for number in kept]
    data.questions = [data.questions[number] for number in kept]
    if parser is not None and data.trees is None:
        if not parser:
            raise InputError(
                f"{folder} has no {split}_parses.txt; or name a parser, such as spacy:en_core_web_sm "
                "(train: --set parser=NAME; ground: --parser NAME)"
            )
        data.trees = list(parses.parse(parser, data.questions))

    if not regions or dataset == folders.TABLE:
        data.regions = _no_regions()
        return data
    if folder:
        data.regions = _benchmark_regions(folder, dataset, _images_of(split))
    _require_regions(data)
    return data


def find_priors(folder: Path | None, split: str, data: ImageSplit) -> list[Prior] | None:
    """From a file, or else from the scenes or GQA's annotations."""
    if not data.regions.places:
        return None
    if path := _beside(folder, split, "priors"):
        # A held-out `val` borrows the file of `train`, in which `vrzoo ground` has left it out.
        is_borrowed = split == "val" and "val" not in splits_named(path.name)
        return list(priors.from_file(path, data.questions, data.regions, may_lack_all=is_borrowed))
    if isinstance(data.regions, SceneObjects):
        trees = data.trees or list(parses.parse(parses.CLEVR_GRAMMAR, data.questions))
        return list(priors.from_scenes(data.questions, trees, data.regions))
    graphs = _beside(folder, split, "sceneGraphs")
    if graphs and any(question.mentions for question in data.questions):
        return list(priors.from_gqa(graphs, data.questions, data.regions))
    return None
