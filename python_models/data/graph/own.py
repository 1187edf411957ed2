"""One's own graphs: a JSON file for each, and a table of questions about them."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import msgspec

from ...errors import InputError
from ..io.files import read_json
from ..io.question_tables import Row, read_split
from ..text import normalize, normalize_value
from .graphs import NAME, Example, Node, Point, Question, Scene, check_coordinates, check_size

_Value = str | bool | int | float
_Attributes = dict[str, _Value | list[_Value] | None]
_POSITION = "position"


class GraphRecord(msgspec.Struct):
    nodes: dict[str, _Attributes]
    edges: list[list[str | int]]


def _text(value: _Value) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return str(value).strip()


def _position(attributes: _Attributes) -> Point | None:
    """From `"position": [x, y]`, or from `x` and `y`."""
    pair: object = attributes.get(_POSITION) or [attributes.get("x"), attributes.get("y")]
    numbers = [number for number in pair if isinstance(number, int | float)] if isinstance(pair, list) else []
    return (numbers[0], numbers[1]) if len(numbers) == 2 else None


def _labels(name: str, attributes: _Attributes) -> Iterator[tuple[str, str]]:
    """Each attribute with each of its values, as written."""
    yield NAME, name.strip()
    for attribute, given in sorted(attributes.items()):
        if attribute == _POSITION and isinstance(given, list):
            continue
        for value in given if isinstance(given, list) else [given]:
            if value is not None and _text(value):
                yield normalize(attribute).replace("=", " "), _text(value)


def _edges(record: GraphRecord, number: dict[str, int], where: str) -> Iterator[tuple[int, int, str]]:
    for place, edge in enumerate(record.edges):
        if len(edge) != 3:
            raise InputError(f'{where}: edge {place} must be ["from", "relation", "to"], not {edge}')
        source, relation, target = (normalize_value(str(part)) for part in edge)
        for end, written in ((source, edge[0]), (target, edge[2])):
            if end not in number:
                raise InputError(f"{where}: the edge {edge} names {written!r}, which is not among the nodes")
        yield number[source], number[target], relation


def to_scene(record: GraphRecord, where: str) -> Scene:
    """Nodes are sorted by name, so that their order in the file changes nothing."""
    check_size(where, len(record.nodes))
    names = sorted(record.nodes, key=normalize_value)
    positions = [_position(record.nodes[name]) for name in names]
    check_coordinates(where, (axis for position in positions for axis in position or ()))
    nodes: list[Node] = []
    number: dict[str, int] = {}
    spellings: dict[str, str] = {}
    for name, position in zip(names, positions, strict=True):
        if number.setdefault(normalize_value(name), len(nodes)) != len(nodes):
            raise InputError(f"{where}: two nodes are named {name!r}, apart from letter case or spacing")
        values = []
        for attribute, written in _labels(name, record.nodes[name]):
            value = normalize_value(written)
            spellings.setdefault(value, written)
            values.append(f"{attribute}={value}")
        # Nodes that all stand at one place are laid out when they are drawn.
        nodes.append(Node(list(dict.fromkeys(values)), position if position and all(positions) else (0, 0)))
    return Scene(where, nodes, sorted(set(_edges(record, number, where))), spellings=spellings)


def _question(row: Row) -> Question:
    candidates = [normalize_value(option) for option in row.options]
    return Question(row.question, row.answer, row.type, candidates=candidates)


def read(folder: Path, split: str) -> Iterator[Example]:
    rows_by_graph = defaultdict(list)
    for row in read_split(folder, split, "graph"):
        rows_by_graph[folder / row.name].append(row)
    for path, rows in rows_by_graph.items():
        try:
            scene = to_scene(read_json(path, GraphRecord), str(path))
        except InputError as error:
            raise InputError(f"{rows[0].where}: {error}") from error
        yield scene, [_question(row) for row in rows]
