"""Reasons not to trust an answer: what the model never met, and descriptions that fit nothing."""

from collections.abc import Iterable, Iterator, Sequence

import msgspec
import numpy as np

from ..data.graph import clevr
from ..data.graph.graphs import NAME, Scene
from ..data.graph.schema import OTHER, Schema
from ..data.text import UNKNOWN
from ..data.vocabulary import refuse_unknown
from .batches import Batcher
from .routes import WAYS, Account
from .wording import ADJECTIVE, Followers, find_followers, first_novelty, word_classes

# How many words must have come before a word in training too. CLEVR's are counted in outline.
_CONTEXT = 1
_CLEVR_CONTEXT = 4
# Sizes of a soft set:
_NOTHING = 0.05
_SEVERAL = 1.5
_USUAL_SHARE = 0.99


class Experience(msgspec.Struct, frozen=True):
    """What training met, beyond the vocabulary. Older runs recorded none of it."""

    followers: Followers = {}
    usual_relations: list[str] | None = None  # those that nearly every scene had
    parts_of_speech: dict[str, str] = {}  # of the words that describe things, where they are known

    @classmethod
    def of(cls, batcher: Batcher) -> "Experience":
        data = batcher.data
        scenes = len(data.relations)
        has = np.zeros((scenes, len(data.relation_names)), bool)
        has[np.repeat(np.arange(scenes), data.relations.lengths // 3), data.relations.items[2::3]] = True
        usual = [
            name for name, number in data.relation_names.items() if has[:, number].mean() >= _USUAL_SHARE
        ]
        parts = _parts_of_speech(batcher.schema)
        return cls(
            find_followers(batcher, parts, _CLEVR_CONTEXT if parts else _CONTEXT), sorted(usual), parts
        )

    def joined(self, earlier: "Experience") -> "Experience":
        if not self.followers or self.parts_of_speech != earlier.parts_of_speech:
            return self
        followers = dict(earlier.followers)
        for run, words in self.followers.items():
            followers[run] = " ".join(sorted({*words.split(), *followers.get(run, "").split()}))
        return msgspec.structs.replace(self, followers=followers)


def _parts_of_speech(schema: Schema) -> dict[str, str]:
    if tuple(schema.attributes) != clevr.ATTRIBUTES:
        return {}
    adjectives = dict.fromkeys(clevr.ADJECTIVES, ADJECTIVE)
    return adjectives | dict.fromkeys(clevr.NOUNS, "[noun]") | {f"{noun}s": "[nouns]" for noun in clevr.NOUNS}


def _quoted(names: Iterable[str]) -> str:
    return ", ".join(map(repr, sorted(names)[:10]))


def _unknown_words(batcher: Batcher, text: int, words: Sequence[str]) -> set[str]:
    unknown = word_classes(batcher, text)[1] == batcher.schema.words.index(UNKNOWN)
    return {word for word, flag in zip(words, unknown, strict=True) if flag}


def _unknown_values(values: Iterable[str], schema: Schema) -> set[str]:
    """In one's own graphs a new value is matched as text, so only a new attribute is unknown."""
    if schema.labels:
        return {value.partition("=")[0] for value in values} - set(schema.labels)
    return {value for value in values if not value.startswith(f"{NAME}=")} - set(schema.values)


def _unknown_relations(relations: Iterable[str], schema: Schema) -> set[str]:
    return set() if OTHER in schema.relations else set(relations) - set(schema.relations)


def about_the_question(
    batcher: Batcher, row: int, words: Sequence[str], experience: Experience, allow_unknown: bool
) -> Iterator[str]:
    text = int(batcher.data.text[row])
    if unknown := _unknown_words(batcher, text, words):
        if not allow_unknown:
            refuse_unknown("question", unknown, batcher.schema.words)
        yield f"the model was not trained on {_quoted(unknown)}, so it may have answered another question"
        return
    if novelty := first_novelty(batcher, text, words, experience.followers, experience.parts_of_speech):
        yield f"the wording is unfamiliar, and may be misread: training had no question {novelty}"


def about_the_scene(
    scene: Scene, schema: Schema, experience: Experience, allow_unknown: bool
) -> Iterator[str]:
    values = {value for node in scene.nodes for value in node.values}
    relations = {name for _, _, name in scene.relations}
    for what, unknown, known in (
        ("attributes", _unknown_values(values, schema), schema.labels or schema.values),
        ("relations", _unknown_relations(relations, schema), schema.relations),
    ):
        if unknown and not allow_unknown and not (schema.labels and what == "attributes"):
            refuse_unknown(f"scene's {what}", unknown, known)
        if unknown:
            yield f"the model was not trained on the scene's {what} {_quoted(unknown)}, and ignored them"
    usual = experience.usual_relations
    missing = set(usual or ()) - relations if relations or usual else set(schema.relations)
    if missing and len(scene.nodes) > 1 and not (schema.labels and relations):  # see `about_moves`
        yield f"the scene has no relation {_quoted(missing)}, so a question about one finds nothing"
    for attribute in schema.exclusive:
        lacking = sum(not any(v.startswith(f"{attribute}=") for v in node.values) for node in scene.nodes)
        if lacking and attribute != NAME:
            yield f"{lacking} of the scene's nodes have no {attribute}, which every node had in training"


def about_moves(account: Account, scene: Scene, experience: Experience) -> Iterator[str]:
    """One's own graph may well lack a relation, which matters only if the path follows it."""
    absent = set(experience.usual_relations or ()) - {name for _, _, name in scene.relations}
    actions = {action for route in account.routes for action in route.actions}
    followed = {name for name in absent if actions & {f"move: {way} {name}" for way in WAYS}}
    if followed and scene.relations:
        yield f"the graph has no relation {_quoted(followed)}, which nearly every graph had in training"


def about_names(batcher: Batcher, row: int, scene: Scene) -> Iterator[str]:
    """A name that training met may be missing from this graph."""
    if not batcher.mentions:
        return
    text = int(batcher.data.text[row])
    labels = list(batcher.mentions.label_numbers)
    spelled = zip(batcher.mentions.label.row(text), batcher.mentions.attribute.row(text), strict=True)
    named = {labels[label] for label, kind in spelled if kind >= 0 and batcher.schema.labels[kind] == NAME}
    if missing := named - scene.spellings.keys():
        yield f"the graph has no node named {_quoted(missing)}"


def about_a_split(batcher: Batcher) -> Iterator[str]:
    data = batcher.data
    schema = batcher.schema
    unknown = word_classes(batcher)[1] == schema.words.index(UNKNOWN)
    vocabulary = list(data.words)
    for what, found in (
        ("words", {vocabulary[word] for word in np.unique(data.texts.items[unknown])}),
        ("attributes or values", _unknown_values(data.values, schema)),
        ("relations", _unknown_relations(data.relation_names, schema)),
    ):
        if found:
            yield f"the model never met {len(found):,} of the split's {what}, such as {_quoted(found)}"


def sizes_of_single_things(account: Account, by_words: bool) -> list[float]:
    """The size of each set that should hold one thing: one that is asked about, or moved from."""
    head = account.choices["head"]
    routes = account.routes
    ends = [route.mass[-1] for route in routes]
    if head == "query" and len(ends) == 2:
        ends = [ends[0] * ends[1] if account.choices["set"] == "both" else np.maximum(*ends)]
    sizes = [float(end.sum()) for end in ends] if head in ("query", "same") else []
    if by_words:
        before = zip(routes[0].mass, routes[0].actions[1:], strict=False)
        sizes += [float(mass.sum()) for mass, action in before if action.startswith("move")]
    return sizes


def finds_nothing(sizes: list[float]) -> bool:
    return min(sizes, default=1) < _NOTHING


def finds_several(sizes: list[float]) -> bool:
    return max(sizes, default=1) > _SEVERAL
