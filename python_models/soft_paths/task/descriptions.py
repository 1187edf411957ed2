"""Looks up a question's descriptions in a scene of CLEVR-like things, to see whether it can be asked."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ...data.graph import clevr
from ...data.graph.graphs import Scene
from .grammar import IT, Description, Link, Sentence


class _NotAskableError(Exception):
    """The question takes something for granted that the scene does not bear out."""


class SceneIndex:
    """A scene's things, by their values and by their relations."""

    def __init__(self, scene: Scene) -> None:
        self.nodes = scene.nodes
        self.with_value = defaultdict(set)
        for number, node in enumerate(scene.nodes):
            for value in node.values:
                self.with_value[value].add(number)
        self.beside = defaultdict(set)
        for anchor, thing, relation in scene.relations:
            self.beside[anchor, relation].add(thing)
        self.relations = {relation for _, relation in self.beside} | set(scene.listed_relations)

    def doubts(self, sentences: Sequence[Sentence]) -> Iterator[str]:
        """The first description that should fit one thing and does not, or relation that is not given."""
        introduced: set[int] = set()
        try:
            for sentence in sentences:
                if not introduced and {IT, "its"} & set(sentence.form.split()):
                    raise _NotAskableError(f"{IT!r} refers to nothing")
                found = [self._things(description, introduced) for description in sentence.descriptions]
                for relation in sentence.relations:
                    self._require(relation)
                introduced = found[0] if found and sentence.descriptions[0].means_one else set()
        except _NotAskableError as cause:
            yield str(cause)

    def _require(self, relation: str) -> None:
        if relation in clevr.OPPOSITES and relation not in self.relations and len(self.nodes) > 1:
            raise _NotAskableError(f"the question needs the relation {relation!r}, which the scene lacks")

    def _things(self, description: Description, introduced: set[int]) -> set[int]:
        things = set(range(len(self.nodes)))
        for word in description.words:
            if word in clevr.MEANINGS:  # and not "thing"
                things &= self.with_value[clevr.MEANINGS[word]]
        for link in description.links:
            things &= self._related(link, introduced)
        if description.means_one and not things:
            raise _NotAskableError(f"nothing in the scene fits {description.text!r}")
        if description.means_one and len(things) > 1:
            raise _NotAskableError(f"several things ({len(things)}) fit {description.text!r}; say which")
        return things

    def _related(self, link: Link, introduced: set[int]) -> set[int]:
        anchors = self._things(link.anchor, introduced) if link.anchor else introduced
        if not anchors:
            raise _NotAskableError(f"{IT!r} refers to nothing")
        (anchor,) = anchors
        self._require(link.relation)
        if link.relation in clevr.OPPOSITES:
            return self.beside[anchor, link.relation]
        shared = [value for value in self.nodes[anchor].values if value.startswith(f"{link.relation}=")]
        return {thing for value in shared for thing in self.with_value[value]} - anchors
