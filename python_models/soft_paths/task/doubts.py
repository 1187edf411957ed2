"""Reasons to refuse a question: what the model never met, and descriptions that fit no one thing."""

import functools
from collections.abc import Iterable, Iterator, Sequence

import msgspec
import numpy as np

from ...core.text import NAME, UNKNOWN
from ...data.graph.graphs import Scene
from ...data.vocabulary import never_met
from ..schema import OTHER, Schema
from . import grammar, wording
from .batches import Batcher
from .descriptions import SceneIndex
from .routes import WAYS, Account
from .wording import Habits

_NOTHING = 0.05  # the size of a soft set
_SEVERAL = 1.5  # its size, in units of its surest member
_AGREEING = 0.95  # the chance of an answer that holds whichever member is meant
_SHORT_NAME = 3  # letters
_USUAL_SHARE = 0.99


class Experience(msgspec.Struct, frozen=True):
    """What training met, beyond the vocabulary. Older runs recorded only a part of it."""

    followers: dict[str, str] = {}  # see `wording.find_followers`
    usual_relations: list[str] | None = None  # those that nearly every scene had
    forms: list[str] = []  # of questions about CLEVR-like things, in place of `followers`; see `grammar`
    habits: Habits = Habits()
    singles: list[str] = []  # see `singles.find_singles`
    has_several: bool = False  # whether some questions had several answers

    @classmethod
    def of(cls, batcher: Batcher) -> "Experience":
        data = batcher.data
        scenes = len(data.relations)
        has = np.zeros((scenes, len(data.relation_names)), bool)
        has[np.repeat(np.arange(scenes), data.relations.lengths // 3), data.relations.items[2::3]] = True
        usual = sorted(name for name, at in data.relation_names.items() if has[:, at].mean() >= _USUAL_SHARE)
        if grammar.suits(batcher.schema):
            return cls(usual_relations=usual, forms=wording.find_forms(batcher))
        habits = Habits.of(batcher) if batcher.mentions else Habits()
        return cls(wording.find_followers(batcher), usual, habits=habits, has_several=data.has_several)

    def joined(self, earlier: "Experience") -> "Experience":
        """Where this run's wording is too free to record, it stays so."""
        followers = {
            word: " ".join(sorted({*self.followers.get(word, "").split(), *later.split()}))
            for word, later in earlier.followers.items()
            if self.followers and " " not in word  # older CLEVR runs recorded runs of several words
        }
        forms = sorted({*self.forms, *earlier.forms}) if self.forms else []
        habits = self.habits.joined(earlier.habits)
        has_several = self.has_several or earlier.has_several
        return Experience(
            self.followers | followers, self.usual_relations, forms, habits, has_several=has_several
        )


def _quoted(names: Iterable[str]) -> str:
    return ", ".join(map(repr, sorted(names)[:10]))


def _relations_of(scene: Scene) -> set[str]:
    return {name for _, _, name in scene.relations} | set(scene.listed_relations)


class SceneDoubts:
    """What is wrong with a scene, whatever is asked about it.

    Attributes:
        unknown: the values and relations that the model never met, in words.
        lacking: the attributes that some nodes do not have, in words.
        absent: the relations that nearly every training scene had, and this one has not.
    """

    def __init__(self, scene: Scene, schema: Schema, experience: Experience) -> None:
        self.scene = scene
        relations = _relations_of(scene)
        # Under `most_relations`, the rarest share a flag.
        # In one's own graphs, older runs merged some in that way.
        merged = relations if OTHER in schema.relations and not schema.labels else set()
        found = [
            never_met("scene's relations", {name for *_, name in scene.relations} - merged, schema.relations)
        ]
        self.lacking = []
        if not schema.labels:  # whose values are matched as text, and may be new or missing
            values = {value for node in scene.nodes for value in node.values}
            named = {value for value in values if value.startswith(f"{NAME}=")}
            found.append(never_met("scene's attributes", values - named, schema.values))
            for attribute in schema.exclusive:
                own = {value for value in values if value.startswith(f"{attribute}=")}
                if count := sum(own.isdisjoint(node.values) for node in scene.nodes):
                    self.lacking.append(
                        f"{count} of the scene's nodes have no {attribute}, as all had in training"
                    )
        self.unknown = [cause for cause in found if cause]
        usual = experience.usual_relations
        if usual is None and not relations:  # an older run, which did not record them
            usual = schema.relations
        self.absent = set(usual or ()) - relations if len(scene.nodes) > 1 else set()

    @functools.cached_property
    def index(self) -> SceneIndex:
        return SceneIndex(self.scene)

    def about_moves(self, account: Account) -> Iterator[str]:
        """A relation that is absent matters only if the path follows it, where the model can say so."""
        actions = {action for route in account.routes for action in route.actions}
        moves = {name: {f"move: {name}", *(f"move: {way} {name}" for way in WAYS)} for name in self.absent}
        if needed := {name for name in self.absent if not actions or actions & moves[name]}:
            yield f"the scene has no relation {_quoted(needed)}, which nearly every one had in training"


def unknown_words(batcher: Batcher, text: int, words: Sequence[str]) -> str | None:
    is_unknown = wording.word_classes(batcher, text)[1] == batcher.schema.words.index(UNKNOWN)
    unknown = [word for word, flag in zip(words, is_unknown.tolist(), strict=True) if flag]
    return never_met("question", unknown, batcher.schema.words) if unknown else None


def unfamiliar(how: str) -> str:
    return f"the wording is unfamiliar: training had no question {how}"


def about_names(batcher: Batcher, text: int, scene: Scene) -> Iterator[str]:
    """A name that training met may be missing from this graph, and a loosely spelled one may fit two."""
    assert batcher.mentions
    labels = batcher.mentions.label_names
    spelled = zip(batcher.mentions.label.row(text), batcher.mentions.attribute.row(text), strict=True)
    named = {labels[label] for label, kind in spelled if kind >= 0 and batcher.schema.labels[kind] == NAME}
    if missing := named - scene.spellings.keys():
        yield f"the graph has no node named {_quoted(missing)}"
    if rivals := batcher.mentions.ambiguous.get(text):
        yield f"a name is ambiguous: it could be any of {_quoted(rivals)}; spell it exactly"


def count_named_relations(words: Sequence[str], schema: Schema) -> int:
    """Short names such as "is" prove nothing."""
    names = {name for name in schema.relations if len(name) > _SHORT_NAME and name not in schema.labels}
    return sum(word in names for word in words)


def about_hops(words: Sequence[str], schema: Schema, hops: int) -> Iterator[str]:
    """Training may have had longer paths than the model can take."""
    if (named := count_named_relations(words, schema)) > hops:
        yield f"the question needs {named} hops, and the model takes {hops}; train with length={named + 1}"


def _single_things(account: Account) -> list[np.ndarray]:
    """The soft sets that should hold one thing, as it is asked about or pointed at."""
    head = account.choices["head"]
    ends = [route.mass[-1] for route in account.routes]
    if head == "query" and len(ends) == 2:
        return [ends[0] * ends[1] if account.choices["set"] == "both" else np.maximum(*ends)]
    return ends if head in ("query", "same") or (head == "point" and len(ends) == 1) else []


def about_destinations(account: Account, chance: float, may_be_empty: bool) -> Iterator[str]:
    """An attribute is a mean over the destinations, which exists however faint or many they are."""
    for members in _single_things(account):
        if members.sum() < _NOTHING:
            if not may_be_empty:
                yield "nothing in the scene fits the question"
        elif members.sum() > _SEVERAL * members.max() and chance < _AGREEING:
            yield "several things fit a description that should single out one"


def about_lists(account: Account, scene: Scene, candidates: Sequence[str]) -> Iterator[str]:
    """One answer cannot give all the values of a list, unless just one of them is among the options."""
    if account.choices["head"] != "query" or not scene.nodes:
        return
    attribute = account.choices["attribute"]
    node = scene.nodes[int(_single_things(account)[0].argmax())]
    values = [value.partition("=")[2] for value in node.values if value.startswith(f"{attribute}=")]
    if len(values := [value for value in values if value in candidates or not candidates]) > 1:
        listed = ", ".join(repr(scene.spellings[value]) for value in values)
        yield f"the {attribute} is a list of several values: {listed}"
