"""Reasons not to trust an answer: what the model never met, and descriptions that fit nothing."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import msgspec
import numpy as np

from ..data.graph.graphs import NAME, Scene
from ..data.graph.schema import OTHER, Schema
from ..data.text import UNKNOWN
from ..data.vocabulary import refuse_unknown
from .batches import Batcher
from .routes import WAYS, Account

_START = "<start>"
_END = "<end>"
_MOST_PAIRS = 20_000  # beyond them, wording is too free for a new pair to mean anything
# Sizes of a soft set:
_NOTHING = 0.05
_SEVERAL = 1.5
_USUAL_SHARE = 0.99


class Experience(msgspec.Struct, frozen=True):
    """What training met, beyond the vocabulary. Older runs recorded none of it."""

    followers: dict[str, str] = {}  # for each word, those that came next, joined by spaces
    usual_relations: list[str] | None = None  # those that nearly every scene had
    # For a first and a last word that only framed short questions, the length of the longest.
    short_frames: dict[str, int] = {}

    @classmethod
    def of(cls, batcher: Batcher) -> "Experience":
        data = batcher.data
        names, classes = _word_classes(batcher)
        names = [*names, _START, _END]
        ends = np.cumsum(data.texts.lengths)
        first = np.insert(classes, ends - data.texts.lengths, len(names) - 2)
        second = np.insert(classes, ends, len(names) - 1)
        pairs = np.unique(first * len(names) + second)
        followers: dict[str, list[str]] = {}
        for pair in pairs if len(pairs) <= _MOST_PAIRS else ():
            followers.setdefault(names[pair // len(names)], []).append(names[pair % len(names)])

        scenes = len(data.relations)
        has = np.zeros((scenes, len(data.relation_names)), bool)
        has[np.repeat(np.arange(scenes), data.relations.lengths // 3), data.relations.items[2::3]] = True
        usual = [
            name for name, number in data.relation_names.items() if has[:, number].mean() >= _USUAL_SHARE
        ]
        joined = {word: " ".join(found) for word, found in followers.items()}
        return cls(joined, sorted(usual), _short_frames(names, classes, data.texts.lengths) if joined else {})

    def joined(self, earlier: "Experience") -> "Experience":
        followers = {
            word: " ".join(
                sorted({*self.followers.get(word, "").split(), *earlier.followers.get(word, "").split()})
            )
            for word in sorted(self.followers | earlier.followers)
        }
        return Experience(followers if self.followers else {}, self.usual_relations)


def _short_frames(names: list[str], classes: np.ndarray, lengths: np.ndarray) -> dict[str, int]:
    """After "Is the cube red?", no pair is new in "Is the ball left of the cube red?", but its length is."""
    ends = np.cumsum(lengths)
    frames, which = np.unique(classes[ends - lengths] * len(names) + classes[ends - 1], return_inverse=True)
    longest = np.zeros(len(frames), int)
    np.maximum.at(longest, which, lengths)
    is_short = longest < np.median(lengths) / 2
    return {
        f"{names[frame // len(names)]} {names[frame % len(names)]}": int(length)
        for frame, length in zip(frames[is_short], longest[is_short], strict=True)
    }


def _word_classes(batcher: Batcher, text: int | None = None) -> tuple[list[str], np.ndarray]:
    """Names, and their numbers for the words of one text or of all. A label counts as its attribute."""
    schema = batcher.schema
    texts = batcher.data.texts
    names = [*schema.words, *(f"[{'_'.join(name.split())}]" for name in schema.labels)]
    classes = batcher.word[texts.items if text is None else texts.row(text)]
    if batcher.mentions:
        found = batcher.mentions.attribute
        attributes = found.items if text is None else np.array(found.row(text))
        classes = np.where(attributes >= 0, len(schema.words) + attributes, classes)
    return names, classes


def _quoted(names: Iterable[str]) -> str:
    return ", ".join(map(repr, sorted(names)[:10]))


def _unknown_words(batcher: Batcher, text: int, words: Sequence[str]) -> set[str]:
    unknown = _word_classes(batcher, text)[1] == batcher.schema.words.index(UNKNOWN)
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
    names, classes = _word_classes(batcher, text)
    if novelty := _novelty(words, [names[number] for number in classes], experience):
        yield f"the wording is unfamiliar, and may be misread: training had no question {novelty}"


def _novelty(words: Sequence[str], classes: Sequence[str], experience: Experience) -> str | None:
    if not experience.followers:
        return None
    pairs = zip(pairwise([_START, *classes, _END]), pairwise(["", *words, "?"]), strict=True)
    for (first, second), shown in pairs:
        within_a_label = first == second and first.startswith("[")
        if not within_a_label and second not in experience.followers.get(first, "").split():
            return f"beginning with {shown[1]!r}" if first == _START else f"with {' '.join(shown)!r}"
    if len(words) > experience.short_frames.get(f"{classes[0]} {classes[-1]}", len(words)):
        return f"this long that begins with {words[0]!r} and ends with {words[-1]!r}"
    return None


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
    unknown = _word_classes(batcher)[1] == schema.words.index(UNKNOWN)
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
