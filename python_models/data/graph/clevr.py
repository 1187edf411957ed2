"""CLEVR (Johnson et al., CVPR 2017), with its scene files as graphs."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import msgspec

from ...core.errors import InputError
from ...core.text import normalize
from ..io.files import decode_each, find_file, read_json
from .graphs import Example, Node, Question, Scene, check_coordinates, check_size

IMAGE_SIZE = 480, 320
ATTRIBUTES = ("color", "material", "shape", "size")
_COLORS = ("gray", "red", "blue", "green", "brown", "purple", "cyan", "yellow")
# What its questions describe things with. No model is told what they mean.
WORDS_FOR = {
    "size=small": ("small", "tiny"),
    "size=large": ("large", "big"),
    **{f"color={name}": (name,) for name in _COLORS},
    "material=metal": ("metal", "metallic", "shiny"),
    "material=rubber": ("rubber", "matte"),
    "shape=cube": ("cube", "block"),
    "shape=sphere": ("sphere", "ball"),
    "shape=cylinder": ("cylinder",),
}
MEANINGS = {word: value for value, words in WORDS_FOR.items() for word in words}
ADJECTIVES = tuple(word for word, value in MEANINGS.items() if not value.startswith("shape="))
NOUNS = (*(word for word in MEANINGS if word not in ADJECTIVES), "thing", "object")
OPPOSITES = {"left": "right", "right": "left", "front": "behind", "behind": "front"}
_RELATION_MARGIN = 0.2
_REACH = 420  # over an object's depth: half the side, in pixels, of a box that holds a large one


class _Object(msgspec.Struct, gc=False):
    color: str
    material: str
    shape: str
    size: str
    pixel_coords: tuple[float, float, float] | None = None
    coords: tuple[float, float, float] | None = msgspec.field(name="3d_coords", default=None)


class SceneRecord(msgspec.Struct):
    objects: list[_Object]
    image_index: int = 0
    image_filename: str = ""
    relationships: dict[str, list[list[int]]] | None = None
    directions: dict[str, tuple[float, float, float]] | None = None


class _Step(msgspec.Struct, gc=False):
    function: str = ""
    type: str = ""  # the generator's name for the same field


class _Question(msgspec.Struct):
    question: str
    image_index: int
    answer: str | bool | int | None = None
    program: list[_Step] = []


class _Scenes(msgspec.Struct):
    scenes: list[msgspec.Raw]


class _Questions(msgspec.Struct):
    questions: list[msgspec.Raw]


def _relationships(record: SceneRecord, name: str) -> dict[str, list[list[int]]]:
    """As listed, or else from the coordinates by the dataset's rule."""
    if record.relationships is not None or len(record.objects) < 2:
        return record.relationships or {}
    places = [o.coords for o in record.objects if o.coords]
    if not record.directions or len(places) < len(record.objects):
        raise InputError(f"{name} needs `relationships`, or `directions` and each `3d_coords`")
    found = {}
    for relation in record.directions.keys() - {"above", "below"}:
        along = [sum(x * d for x, d in zip(p, record.directions[relation], strict=True)) for p in places]
        found[relation] = [[j for j, b in enumerate(along) if b - a > _RELATION_MARGIN] for a in along]
    return dict(sorted(found.items()))


def to_scene(record: SceneRecord, name: str) -> Scene:
    count = len(record.objects)
    check_size(name, count)
    check_coordinates(name, (x for direction in (record.directions or {}).values() for x in direction))
    nodes = []
    for index, thing in enumerate(record.objects):
        check_coordinates(name, (*(thing.coords or ()), *(thing.pixel_coords or ())))
        # Without pixel coordinates, objects stand in a row, and have no box.
        x, y, depth = thing.pixel_coords or ((index + 0.5) * IMAGE_SIZE[0] / count, IMAGE_SIZE[1] / 2, 0)
        half = _REACH / depth if depth > 1 else 0
        values = [f"{attribute}={normalize(getattr(thing, attribute))}" for attribute in ATTRIBUTES]
        nodes.append(Node(values, (x, y), box=(x - half, y - half, x + half, y + half)))
    relations = []
    listed = _relationships(record, name)
    for relation, lists in listed.items():
        if len(lists) != count or any(not 0 <= j < count for row in lists for j in row):
            raise InputError(f"{name}: the relationship {relation!r} does not fit its {count} objects")
        label = normalize(relation)
        relations += [(i, j, label) for i, row in enumerate(lists) for j in row]
    return Scene(name, nodes, relations, record.image_filename, listed_relations=[*map(normalize, listed)])


def read_scenes(path: Path) -> Iterator[SceneRecord]:
    return decode_each(read_json(path, _Scenes).scenes, SceneRecord, f"{path}: scene")


def _question_type(last: str) -> str:
    """From the last step of its program."""
    if last in ("equal_integer", "less_than", "greater_than"):
        return "compare numbers"
    return {"query": "query attribute", "equal": "compare attribute"}.get(last.split("_")[0], last)


def read_questions(path: Path) -> Iterator[tuple[int, Question]]:
    """Each question, with the `image_index` of its scene."""
    for record in decode_each(read_json(path, _Questions).questions, _Question, f"{path}: question"):
        answer = record.answer
        if isinstance(answer, bool):  # as the official generator writes it
            answer = "yes" if answer else "no"
        answer = None if answer is None else normalize(str(answer))
        last = (record.program[-1].function or record.program[-1].type) if record.program else "all"
        yield (
            record.image_index,
            Question(record.question, answer, _question_type(last), kind=sys.intern(last)),
        )


def read(folder: Path, split: str) -> Iterator[Example]:
    questions_path, scenes_path = (
        find_file(folder, re.escape(name), name)
        for name in (f"CLEVR_{split}_questions.json", f"CLEVR_{split}_scenes.json")
    )
    asked = defaultdict(list)
    seen = set()
    for image, question in read_questions(questions_path):
        asked[image].append(question)
    for record in read_scenes(scenes_path):
        if record.image_index in seen:
            raise InputError(f"{scenes_path}: two scenes have the image_index {record.image_index}")
        seen.add(record.image_index)
        if record.image_index in asked:
            name = f"{scenes_path}: scene {record.image_index}"
            yield to_scene(record, name), asked.pop(record.image_index)
    if asked:
        raise InputError(f"{questions_path} asks about image {min(asked)}, which {scenes_path} lacks")
