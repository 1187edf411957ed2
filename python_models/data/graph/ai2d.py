"""AI2D (Kembhavi et al., ECCV 2016): diagrams' parse graphs and multiple-choice questions."""

import re
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

import msgspec

from ...core.errors import InputError
from ...core.text import tokenize
from ..io.files import find_files, read_json
from ..io.text import read_text
from ..splits import tenth_of
from .graphs import Box, Example, Node, Point, Question, Scene, check_coordinates

_FILES = r".+\.png\.json"
SPLITS = ("train", "val", "test", "all")


class _Element(msgspec.Struct, rename="camel"):
    polygon: list[Point] = []
    rectangle: list[Point] = []
    value: str = ""
    replacement_text: str = ""


class _Relationship(msgspec.Struct, rename="camel"):
    category: str
    origin: str | None = None
    destination: str | None = None
    connector: str | None = None


class Annotation(msgspec.Struct, rename="camel"):
    blobs: dict[str, _Element]
    text: dict[str, _Element]
    relationships: dict[str, _Relationship]
    arrows: dict[str, _Element] = {}
    arrow_heads: dict[str, _Element] = {}
    containers: dict[str, _Element] = {}
    meaningful_spaces: dict[str, _Element] = {}
    image_consts: dict[str, _Element] = {}


class _Question(msgspec.Struct, rename="camel"):
    answer_texts: list[str]
    correct_answer: int
    abc_label: bool = False


class _Questions(msgspec.Struct):
    questions: dict[str, _Question]


def _centre(points: list[Point]) -> Point:
    return (fmean(x for x, _ in points), fmean(y for _, y in points)) if points else (0.0, 0.0)


def _box(points: list[Point]) -> Box:
    xs, ys = zip(*points or [(0.0, 0.0)], strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def to_scene(record: Annotation, name: str, lettered: bool = False) -> Scene:
    """With `lettered`, texts show their letters instead of their words, as such questions do."""
    kinds = {
        "blob": record.blobs,
        "text": record.text,
        "arrow": record.arrows,
        "arrowhead": record.arrow_heads,
        "container": record.containers,
        "space": record.meaningful_spaces,
        "image": record.image_consts,
    }
    nodes = list[Node]()
    number = {}
    for kind, elements in kinds.items():
        for key, element in elements.items():
            words = tokenize(element.replacement_text if lettered else element.value)
            number[key] = len(nodes)
            values = [f"kind={kind}", *(f"word={word}" for word in words)]
            outline = element.polygon or element.rectangle
            check_coordinates(name, _box(outline))
            nodes.append(Node(values, _centre(outline), box=_box(outline)))
    relations = []
    for key, link in record.relationships.items():
        ends = [
            (link.origin, link.destination, link.category),
            (link.origin, link.connector, "tail"),
            (link.connector, link.destination, "head"),
        ]
        for source, target, label in ends:
            if not source or not target:
                continue
            for element_id in {source, target} - number.keys():
                raise InputError(f"{name}: relationship {key} names {element_id}, which is missing")
            i = number[source]
            j = number[target]
            relations += [(i, j, label), (j, i, f"{label} (reversed)")]
    return Scene(name, nodes, relations, Path(name).name.partition(".json")[0])


def read_questions(path: Path) -> Iterator[tuple[bool, Question]]:
    """Each question, and whether it is about the lettered diagram."""
    for text, record in read_json(path, _Questions).questions.items():
        options = record.answer_texts
        if not 0 <= record.correct_answer < len(options):
            raise InputError(
                f"{path}: {text!r} has {len(options)} options, and no option {record.correct_answer}"
            )
        group = "lettered" if record.abc_label else "worded"
        yield (record.abc_label, Question(text, options[record.correct_answer], group, options=options))


def _split_of(image: str, test_images: set[str] | None) -> str:
    """AI2D publishes only a list of test diagrams; the rest is divided by a hash of the name."""
    tenth = tenth_of(image)
    if (tenth == 9) if test_images is None else (image in test_images):
        return "test"
    return "val" if tenth == 8 else "train"


def read(folder: Path, split: str) -> Iterator[Example]:
    if split not in SPLITS:
        raise InputError(f"AI2D's splits are {', '.join(SPLITS)}, not {split!r}")
    lists = find_files(folder, r"ai2d_test_ids\.csv")
    test_images = set(re.findall(r"\d+", read_text(lists[0]))) if lists else None
    files = {
        (path.parent.name.lower(), path.name.lower().partition(".png")[0]): path
        for path in find_files(folder, _FILES)
    }
    for (kind, image), path in files.items():
        if kind != "questions" or split not in ("all", _split_of(image, test_images)):
            continue
        if (annotation_path := files.get(("annotations", image))) is None:
            raise InputError(f"{path} has no file of the same name in annotations/")
        annotation = read_json(annotation_path, Annotation)
        asked = list(read_questions(path))
        for lettered in (False, True):
            if questions := [question for flag, question in asked if flag == lettered]:
                yield to_scene(annotation, str(annotation_path), lettered), questions
