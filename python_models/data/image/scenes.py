"""The objects of CLEVR-like scenes as regions: what a perfect detector would find."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec
import numpy as np

from ...core.errors import InputError
from ...core.text import Words
from ..graph import clevr
from ..graph.graphs import Node, Scene
from ..io.files import find_file
from .regions import WHOLE_IMAGE, Regions, RegionSource

_VALUES = [
    *("gray", "red", "blue", "green", "brown", "purple", "cyan", "yellow"),
    *("rubber", "metal", "cube", "sphere", "cylinder", "small", "large"),
]
_COLUMNS = {word: _VALUES.index(value.partition("=")[2]) for word, value in clevr.MEANINGS.items()}
_PIXELS = {"small": 20, "large": 40}  # half an object's side, at the scene's middle depth
_SPREAD = 1.7  # the deviation of an object's coordinates
# In sines and cosines of two places, "left of" is nearly bilinear, which attention can learn.
_FREQUENCIES = 0.7, 1.4, 2.8
# The attributes; each of two coordinates, with its sines and cosines; and a flag for the whole image.
CHANNELS = len(_VALUES) + 2 * (1 + 2 * len(_FREQUENCIES)) + 1
Places = Sequence[tuple[float, float]]


def scene_regions(scene: Scene, ground: Places | None = None) -> Regions:
    """One-hot attributes and the place on the `ground`, after a first region for the whole image.

    Attention always sums to one, so only that extra region lets it count, or find nothing.
    """
    centres = np.array([node.position for node in scene.nodes], np.float32).reshape(-1, 2) / clevr.IMAGE_SIZE
    # Without 3D coordinates, the pixels stand in: scaled to a like spread, and with up for behind.
    places = np.reshape(ground, (-1, 2)) / _SPREAD if ground else (centres - 0.5) * (4, -4)
    phases = np.kron(places, _FREQUENCIES)
    features = np.zeros((len(scene.nodes) + 1, CHANNELS), np.float32)
    features[0, -1] = 1
    features[1:, len(_VALUES) : -1] = np.hstack([places, np.sin(phases), np.cos(phases)])
    for row, node in enumerate(scene.nodes, 1):
        features[row, [_column(scene, value.partition("=")[2]) for value in node.values]] = 1
    half = np.array([_half_side(node) for node in scene.nodes]).reshape(-1, 1) / clevr.IMAGE_SIZE
    boxes = np.vstack([WHOLE_IMAGE, np.hstack([centres - half, centres + half])]).astype(np.float32)
    return Regions(features, boxes, len(boxes))


def _column(scene: Scene, value: str) -> int:
    if value not in _COLUMNS:
        raise InputError(f"{scene.name}: {value!r} is none of CLEVR's attribute values")
    return _COLUMNS[value]


def _half_side(node: Node) -> int:
    return _PIXELS["small" if "size=small" in node.values else "large"]


def record_regions(record: clevr.SceneRecord, name: str) -> Regions:
    """A CLEVR scene's objects, placed by their 3D coordinates where the record has them."""
    axes = record.directions or {}
    places = [thing.coords for thing in record.objects if thing.coords]
    ground = None
    if places and len(places) == len(record.objects) and {"right", "behind"} <= axes.keys():
        ground = (np.array(places) @ np.array([axes["right"], axes["behind"]]).T).tolist()
    return scene_regions(clevr.to_scene(msgspec.structs.replace(record, relationships={}), name), ground)


class SceneObjects(RegionSource):
    """Regions that are held in memory."""

    layout = "scenes"

    def __init__(self, name: str, regions: Iterable[tuple[str, Regions]]) -> None:
        self.name = name
        self.places = dict(regions)

    def read(self, place: Regions) -> Regions:
        return place

    @classmethod
    def of_clevr(cls, folder: Path, split: str) -> "SceneObjects":
        name = f"CLEVR_{split}_scenes.json"
        path = find_file(folder, re.escape(name), f"region features, nor {name}")
        records = ((str(record.image_index), record) for record in clevr.read_scenes(path))
        regions = ((key, record_regions(record, f"{path}: scene {key}")) for key, record in records)
        return cls(str(path), regions)


def bracket_noun_phrases(words: Words) -> str:
    """A parse for CLEVR's small language: each noun with its adjectives, and the rest nested rightwards."""
    text = "(S "
    start = 0
    clauses = 1
    for end, word in enumerate(words, 1):
        if word.removesuffix("s") in clevr.NOUNS:
            first = end - 1
            while first > start and words[first - 1] in _COLUMNS:
                first -= 1
            text += f"{_leaves(words[start:first])} (NP {_leaves(words[first:end])}) (S "
            start = end
            clauses += 1
    return text + _leaves(words[start:]) + ")" * clauses


def _leaves(words: Words) -> str:
    return " ".join(word for word in words if word not in "()")


def described_objects(phrase: Words, regions: Regions) -> np.ndarray:
    """1 for each object that has every attribute in the phrase. A bare "thing" describes none."""
    singulars = (word.removesuffix("s") for word in phrase)
    columns = [_COLUMNS[word] for word in singulars if word in _COLUMNS]
    return regions.features[:, columns].prod(1) * bool(columns)
