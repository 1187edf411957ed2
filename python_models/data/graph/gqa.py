"""GQA (Hudson and Manning, CVPR 2019), with its annotated scene graphs."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import msgspec

from ...core.errors import InputError
from ...core.text import normalize
from ..io.files import decode, find_file, find_files, read_json
from .graphs import Example, Node, Question, Scene, check_coordinates


class _Relation(msgspec.Struct, gc=False):
    name: str
    object: str | int


class _Object(msgspec.Struct):
    name: str
    x: float
    y: float
    w: float
    h: float
    attributes: list[str] = []
    relations: list[_Relation] | dict[str, _Relation] = []  # the dataset's docs show the second


class SceneRecord(msgspec.Struct):
    width: float
    height: float
    objects: dict[str, _Object]
    location: str | None = None
    weather: str | None = None


class _Types(msgspec.Struct):
    structural: str = "all"
    semantic: str = "all"


class _Annotations(msgspec.Struct):
    question: dict[str, str | int] = {}  # from a word's place, or a range of them, to objects' ids


class QuestionRecord(msgspec.Struct, rename="camel"):
    question: str
    image_id: str | int
    answer: str | None = None
    is_balanced: bool = True
    types: _Types = msgspec.field(default_factory=_Types)
    annotations: _Annotations = msgspec.field(default_factory=_Annotations)


def to_scene(record: SceneRecord, name: str, image: str = "") -> Scene:
    """A relation becomes two edges, so that a path can follow it either way."""
    number = {key: i for i, key in enumerate(record.objects)}
    nodes = []
    relations = []
    for key, thing in record.objects.items():
        values = [f"name={normalize(thing.name)}", *(f"is={normalize(a)}" for a in thing.attributes)]
        box = (thing.x, thing.y, thing.x + thing.w, thing.y + thing.h)
        check_coordinates(name, box)
        nodes.append(Node(values, (thing.x + thing.w / 2, thing.y + thing.h / 2), box=box))
        listed = thing.relations
        for relation in listed.values() if isinstance(listed, dict) else listed:
            if str(relation.object) not in number:
                raise InputError(f"{name}: object {key} relates to {relation.object}, which is missing")
            i = number[key]
            j = number[str(relation.object)]
            label = normalize(relation.name)
            relations += [(i, j, label), (j, i, f"{label} (reversed)")]
    setting = [f"is={normalize(value)}" for value in (record.location, record.weather) if value]
    if setting:
        whole = (0, 0, record.width, record.height)
        nodes.append(Node(["name=scene", *setting], (record.width / 2, record.height / 2), box=whole))
    return Scene(name, nodes, relations, image)


def read_keyed(path: Path) -> dict[str, msgspec.Raw]:
    return read_json(path, dict[str, msgspec.Raw])


def read_records(path: Path, balanced_only: bool = False) -> Iterator[tuple[str, QuestionRecord]]:
    for key, raw in read_keyed(path).items():
        record = decode(raw, QuestionRecord, f"{path}: question {key}")
        if record.is_balanced or not balanced_only:
            yield key, record


def find_questions(folder: Path, split: str) -> Path:
    names = [f"{split}_{kind}_questions.json" for kind in ("balanced", "all")]
    name = next((name for name in names if find_files(folder, re.escape(name))), names[0])
    return find_file(folder, re.escape(name), name)


def read(folder: Path, split: str) -> Iterator[Example]:
    """The balanced questions, which are those that the official metrics count."""
    graphs_name = f"{split}_sceneGraphs.json"
    graphs_path = find_file(folder, re.escape(graphs_name), graphs_name)
    questions_path = find_questions(folder, split)
    graphs = read_keyed(graphs_path)
    asked = defaultdict(list)
    for _, record in read_records(questions_path, balanced_only=True):
        image = str(record.image_id)
        answer = None if record.answer is None else normalize(record.answer)
        if image not in graphs:
            raise InputError(f"{questions_path} asks about image {image}, which {graphs_path} lacks")
        asked[image].append(Question(record.question, answer, record.types.structural))
    for image, questions in asked.items():
        name = f"{graphs_path}: image {image}"
        yield to_scene(decode(graphs[image], SceneRecord, name), name, f"{image}.jpg"), questions
