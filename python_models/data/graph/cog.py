"""COG (Yang et al., ECCV 2018). A node is an object in one frame; each valid frame is a question."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Annotated

import msgspec

from ...core.errors import InputError, MissingSplit
from ...core.text import normalize
from ..io.files import find_files, read_json_lines
from .graphs import MAX_NODES, Example, Node, Point, Question, Scene, check_coordinates

_FILES = r"cog_\w+\.json"
POINTING_RADIUS = 0.15
_Frame = Annotated[int, msgspec.Meta(ge=0, lt=MAX_NODES)]


class _Object(msgspec.Struct, gc=False):
    """Leaves out `is_distractor`, which is a label and not visible in the frames."""

    color: str
    shape: str
    location: Point
    epochs: _Frame | list[_Frame]


class Record(msgspec.Struct):
    objects: list[_Object]
    epochs: Annotated[int, msgspec.Meta(ge=1, le=MAX_NODES)]
    question: str = ""
    answers: list[str | bool | Point] = []
    family: str = "all"


@cache
def _values(color: str, shape: str) -> tuple[str, str]:
    return f"color={normalize(color)}", f"shape={normalize(shape)}"


def to_scene(record: Record, name: str) -> Scene:
    check_coordinates(name, (axis for thing in record.objects for axis in thing.location))
    nodes = [
        Node(_values(thing.color, thing.shape), thing.location, frame)
        for thing in record.objects
        for frame in ([thing.epochs] if isinstance(thing.epochs, int) else thing.epochs)
    ]
    # Sorted by place too: the file lists the objects that matter before the distractors.
    nodes.sort(key=lambda node: (node.frame, node.position))
    if nodes and nodes[-1].frame >= record.epochs:
        raise InputError(f"{name}: an object is in frame {nodes[-1].frame}, of {record.epochs} frames")
    return Scene(name, nodes)


def read_file(path: Path) -> Iterator[Example]:
    for name, record in read_json_lines(path, Record):
        if len(record.answers) != record.epochs:
            raise InputError(f"{name}: {len(record.answers)} answers for {record.epochs} frames")
        answers = [a if isinstance(a, tuple) else normalize(str(a)) for a in record.answers]
        questions = [
            Question(record.question, answer, record.family, frame)
            for frame, answer in enumerate(answers)
            if answer != "invalid"
        ]
        yield to_scene(record, name), questions


def read(folder: Path, split: str) -> Iterator[Example]:
    """The split is a folder, such as `val_4_3_1`, by its name or by the name's first part."""
    files = find_files(folder, _FILES)
    names = {path.parent: path.parent.resolve().name.lower() for path in files}
    matching = [p for p, name in names.items() if split.lower() in (name, name.split("_")[0])]
    if len(matching) != 1:
        error, problem = (InputError, "more than one") if matching else (MissingSplit, "no")
        raise error(f"{folder} has {problem} split {split!r}; it has {', '.join(names.values())}")
    for path in files:
        if path.parent == matching[0]:
            yield from read_file(path)


def task_group(task: str) -> str:
    """The four groups of the soft-path paper's Table 2."""
    if task.startswith("Get"):
        return "attributes"
    if task.startswith("Go"):
        return "pointing"
    return "conditional" if task.endswith("Go") else "yes/no"
