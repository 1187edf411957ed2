"""A knowledge graph in memory: named nodes, and facts that join them."""

import difflib
import functools
from array import array
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...core.digests import digest
from ...core.errors import InputError
from ...core.text import Numbering, Words, as_written, normalize_value, refuse_clash_of_case, tokenize
from ..graph.scene_files import read_graph_record
from ..io.text import named_encoding
from ..io.triples import is_triples_file, read_triples

_KEPT_FILES = 4


def loose_words(text: str) -> Words:
    """The words of a name, whatever its letter case, and with spaces for its underscores."""
    return tuple(word.casefold() for word in tokenize(text.replace("_", " "), exact=True))


def words_of(names: Iterable[str]) -> set[str]:
    return {word for name in names for word in loose_words(name)}


def _sorted_names(written: list[str]) -> tuple[list[str], np.ndarray]:
    """The distinct names in order, and the place of each among them."""
    names = sorted(set(written))
    place = {name: number for number, name in enumerate(names)}
    return names, np.array([place[name] for name in written], np.int64)


def in_one_spelling(relations: Collection[str]) -> list[str]:
    """Unlike nodes, `starring` and `STARRING` are one relation, as they are in a JSON graph."""
    refuse_clash_of_case(relations, "the graph", "relations")
    spelling = {normalize_value(name): as_written(name) for name in sorted(relations)}
    return [spelling[normalize_value(name)] for name in relations]


class KnowledgeGraph:
    """Names are sorted and a repeated fact counts once, so the order of a file changes nothing.

    Attributes:
        facts: `[3, facts]`: the numbers of the heads, the relations and the tails.
    """

    def __init__(self, triples: Iterable[Sequence[str]]) -> None:
        nodes = Numbering()
        relations = Numbering()
        numbers = array("i")
        for head, relation, tail in triples:
            numbers.extend((nodes[head], relations[relation], nodes[tail]))
        if not numbers:
            raise InputError("the graph has no facts")
        self.names, node_place = _sorted_names([as_written(name) for name in nodes])
        self.relations, relation_place = _sorted_names(in_one_spelling(relations))
        self.number = {name: number for number, name in enumerate(self.names)}
        heads, kinds, tails = np.asarray(numbers).reshape(-1, 3).T
        facts = np.stack([node_place[heads], relation_place[kinds], node_place[tails]])
        facts = facts[:, np.lexsort(facts)]
        self.facts = facts[:, np.diff(facts, prepend=-1).any(0)]

    @functools.cached_property
    def checksum(self) -> str:
        return digest(self.names, self.relations, self.facts)

    @functools.cached_property
    def degrees(self) -> list[int]:
        """How many facts each node is in."""
        return np.bincount(self.facts[::2].ravel(), minlength=len(self.names)).tolist()

    @functools.cached_property
    def by_loose_words(self) -> dict[Words, list[int]]:
        found = defaultdict(list)
        for number, name in enumerate(self.names):
            found[loose_words(name)].append(number)
        return dict(found)

    @functools.cached_property
    def longest_name(self) -> int:
        """In words."""
        return max(map(len, self.by_loose_words), default=0)

    def nodes_named(self, name: str) -> list[int]:
        """The node with exactly that name, or else all that it spells loosely."""
        if (exact := as_written(name)) in self.number:
            return [self.number[exact]]
        words = loose_words(name)
        return self.by_loose_words.get(words, []) if words else []

    def nearest_names(self, name: str) -> list[str]:
        return difflib.get_close_matches(name, self.names, 3)

    def within_two_hops(self, node: int) -> np.ndarray:
        """A flag for each node."""
        heads, _, tails = self.facts
        reached = np.arange(len(self.names)) == node
        for _ in range(2):
            touched = reached[heads] | reached[tails]
            reached[heads[touched]] = reached[tails[touched]] = True
        return reached


def _facts_in_json(source: Path | Mapping[str, Any]) -> Iterator[Sequence[str]]:
    """A node's attribute is a fact, whose tail is the value."""
    record = read_graph_record(source)
    for edge in record.edges:
        if len(edge) != 3:
            raise InputError(f'an edge must be ["from", "relation", "to"], not {edge}')
        yield [str(part) for part in edge]
    for name, attributes in record.nodes.items():
        for attribute, given in attributes.items():
            values = given if isinstance(given, list) else [given]
            yield from ((name, attribute, str(value)) for value in values if value is not None)


@functools.lru_cache(_KEPT_FILES)
def _read_file(path: Path, *version: object) -> KnowledgeGraph:
    return KnowledgeGraph(read_triples(path) if is_triples_file(path) else _facts_in_json(path))


def read_graph(source: Path | Mapping[str, Any]) -> KnowledgeGraph:
    """A file of triples or of JSON, or such JSON as a dict. A file is read again only if it changed."""
    if isinstance(source, Mapping):
        return KnowledgeGraph(_facts_in_json(source))
    state = source.stat()
    version = state.st_ino, state.st_size, state.st_mtime_ns, state.st_ctime_ns, named_encoding.get()
    return _read_file(source.absolute(), *version)
