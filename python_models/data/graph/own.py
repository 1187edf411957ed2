"""One's own graphs: a JSON file for each, and a table of questions about them."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from ...core.digests import digest
from ...core.errors import InputError
from ...core.text import NAME, as_written, normalize, normalize_value, refuse_clash_of_case
from ..io.files import read_json
from ..io.question_tables import Row, read_split
from ..io.tables import LIST_SEPARATOR
from ..io.triples import is_triples_file, read_triples
from .graphs import Example, Node, Point, Question, Scene, check_coordinates

_Value = str | bool | int | float
_Attributes = dict[str, _Value | list[_Value] | None]
_POSITION = "position"
_loosely = functools.lru_cache(2**18)(
    normalize_value
)  # each yes or no is compared with all of a graph's labels


class GraphRecord(msgspec.Struct):
    nodes: dict[str, _Attributes]
    edges: list[list[str | int]]


class _Label(NamedTuple):
    """A node's name, or one of its values."""

    attribute: str
    written: str
    exact: str


def read_record(path: Path) -> GraphRecord:
    """From JSON, or from triples, whose nodes have no attributes."""
    if not is_triples_file(path):
        return read_json(path, GraphRecord)
    edges: list[list[str | int]] = [[as_written(cell) for cell in triple] for triple in read_triples(path)]
    return GraphRecord({str(name): {} for edge in edges for name in edge[::2]}, edges)


def _text(value: _Value) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return str(value).strip()


def _position(attributes: _Attributes) -> Point | None:
    """From `"position": [x, y]`, or from `x` and `y`."""
    pair: object = attributes.get(_POSITION) or [attributes.get("x"), attributes.get("y")]
    numbers = [number for number in pair if isinstance(number, int | float)] if isinstance(pair, list) else []
    return (numbers[0], numbers[1]) if len(numbers) == 2 else None


def _labels(name: str, attributes: _Attributes) -> Iterator[_Label]:
    yield _Label(NAME, name.strip(), as_written(name))
    for attribute, given in sorted(attributes.items()):
        if attribute == _POSITION and isinstance(given, list):
            continue
        for value in given if isinstance(given, list) else [given]:
            if value is not None and (text := _text(value)):
                exact = as_written(text) if isinstance(value, str) else normalize_value(text)  # 3.0 is 3
                yield _Label(normalize(attribute).replace("=", " "), text, exact)


def _clashing(labels: Iterable[_Label]) -> set[str]:
    """The loose spellings that would merge two values of one attribute, as `mw` would mW and MW."""
    exact = defaultdict(set)
    for label in labels:
        exact[label.attribute, normalize_value(label.written)].add(label.exact)
    return {loose for (_, loose), spellings in exact.items() if len(spellings) > 1}


def _edges(record: GraphRecord, names: Sequence[str], where: str) -> Iterator[tuple[int, int, str]]:
    """An end is a node's exact name, or a loose spelling that fits only one."""
    exactly = {as_written(name): number for number, name in enumerate(names)}
    if len(exactly) < len(names):
        twice = next(name for number, name in enumerate(names) if exactly[as_written(name)] != number)
        raise InputError(f"{where}: two nodes are named {twice!r}, apart from spacing")
    loosely = defaultdict(list)
    for number, name in enumerate(names):
        loosely[normalize_value(name)].append(number)

    def node(end: str, edge: object) -> int:
        found = [exactly[exact]] if (exact := as_written(end)) in exactly else loosely[normalize_value(end)]
        if len(found) != 1:
            problem = "could be several nodes" if found else "is not among the nodes"
            raise InputError(f"{where}: the edge {edge} names {end!r}, which {problem}")
        return found[0]

    for place, edge in enumerate(record.edges):
        if len(edge) != 3:
            raise InputError(f'{where}: edge {place} must be ["from", "relation", "to"], not {edge}')
        source, relation, target = map(str, edge)
        yield node(source, edge), node(target, edge), normalize_value(relation)


def to_scene(record: GraphRecord, where: str) -> Scene:
    """Nodes are sorted by name, so that their order in the file changes nothing."""
    names = sorted(record.nodes, key=lambda name: (normalize_value(name), name))
    edges = sorted(set(_edges(record, names, where)))
    refuse_clash_of_case({str(edge[1]) for edge in record.edges}, where, "relations")
    refuse_clash_of_case({key for node in record.nodes.values() for key in node}, where, "attributes")
    positions = [_position(record.nodes[name]) for name in names]
    check_coordinates(where, (axis for position in positions for axis in position or ()))
    labels = [list(_labels(name, record.nodes[name])) for name in names]
    clashing = _clashing(label for own in labels for label in own)
    nodes: list[Node] = []
    spellings: dict[str, str] = {}
    for own, position in zip(labels, positions, strict=True):
        values = {}
        for attribute, written, exact in own:
            label = exact if (loose := normalize_value(written)) in clashing else loose
            values[f"{attribute}={label}"] = written
            spellings.setdefault(label, written)
        spellings |= values
        # Nodes that all stand at one place are laid out when they are drawn.
        nodes.append(Node(list(values), position if position and all(positions) else (0, 0)))
    return Scene(where, nodes, edges, spellings=spellings)


def _rivals(answer: str, scene: Scene) -> list[str]:
    """The labels that an answer spells loosely."""
    return sorted({text for text in scene.spellings.values() if _loosely(text) == answer})


def _answer(row: Row, written: str, scene: Scene) -> str:
    if (answer := scene.label_of(written)) not in scene.spellings and (rivals := _rivals(answer, scene)):
        raise InputError(f"{row.where}: the answer {written!r} could be any of {rivals}")
    return answer


def _several_answers(row: Row, scene: Scene) -> list[str]:
    parts = row.written_answer.split(LIST_SEPARATOR if LIST_SEPARATOR in row.written_answer else "|")
    answers = sorted({_answer(row, part, scene) for part in parts if part.strip()})
    if not answers or (len(answers) > 1 and (strange := set(answers) - scene.spellings.keys())):
        problem = f"{min(strange)!r} is no name or value of its graph" if answers else "all are empty"
        raise InputError(f"{row.where} has several answers, and {problem}")
    return answers


def _question(row: Row, scene: Scene) -> Question:
    question = Question(
        row.question, None, row.type, candidates=[*map(scene.label_of, row.options)], id=row.id
    )
    if row.answer is None:
        return question
    written = row.written_answer
    is_list = "|" in written or LIST_SEPARATOR in written
    if not is_list or scene.label_of(written) in scene.spellings:  # a name may hold a bar
        return question._replace(answer=_answer(row, written, scene))
    answers = _several_answers(row, scene)
    return question._replace(answer=answers if len(answers) > 1 else answers[0])


def _scene_of(row: Row) -> Scene:
    assert row.path
    try:
        return to_scene(read_record(row.path), str(row.path))
    except InputError as error:
        raise InputError(f"{row.where}: {error}") from error


def read(folder: Path, split: str) -> Iterator[Example]:
    scenes: dict[str, Scene] = {}

    def contents(rows: Sequence[Row]) -> dict[str, str]:
        """A graph that was saved again, or in another order, is the same graph."""
        for row in rows:
            if row.name not in scenes:
                scenes[row.name] = _scene_of(row)
        names = {row.name for row in rows}
        return {name: digest(scenes[name].nodes, scenes[name].relations) for name in names}

    rows_by_graph = defaultdict(list)
    for row in read_split(folder, split, "graph", contents):
        rows_by_graph[row.name].append(row)
    for name, rows in rows_by_graph.items():
        scene = scenes.get(name) or _scene_of(rows[0])
        yield scene, [_question(row, scene) for row in rows]
