"""The built-in task: generated scenes of coloured shapes, and questions of up to one hop."""

from collections.abc import Iterator
from random import Random

from ...core.errors import InputError
from .graphs import Example, Node, Question, Scene

SCENES = {"train": 6000, "val": 300, "test": 300}
_ATTRIBUTES = {
    "size": ("small", "large"),
    "color": ("red", "green", "blue", "yellow", "purple"),
    "shape": ("cube", "sphere", "cylinder"),
}
# The phrase, the axis, and the side of the anchor on which the related things lie.
_RELATIONS = {
    "left": ("left of", 0, -1),
    "right": ("right of", 0, 1),
    "behind": ("behind", 1, -1),
    "front": ("in front of", 1, 1),
}
_QUESTIONS_A_SCENE = 8
Thing = dict[str, str]


def _describe(rng: Random, thing: Thing, hidden: str = "", plural: bool = False) -> tuple[str, Thing]:
    told = {a: value for a, value in thing.items() if a != hidden and rng.random() < 0.55}
    words = [told[a] for a in ("size", "color") if a in told]
    return " ".join([*words, told.get("shape", "thing") + "s" * plural]), told


def _matching(things: list[Thing], among: list[int], told: Thing) -> list[int]:
    return [i for i in among if told.items() <= things[i].items()]


def _ask(rng: Random, things: list[Thing], scene: Scene) -> Question | None:
    """None where a description that must be unique is not."""
    among = list(range(len(things)))
    place = ""
    if rng.random() < 0.6:
        anchor = rng.choice(among)
        relation = rng.choice(list(_RELATIONS))
        phrase, told = _describe(rng, things[anchor])
        if len(_matching(things, among, told)) > 1:
            return None
        among = [j for i, j, name in scene.relations if (i, name) == (anchor, relation)]
        place = f" {_RELATIONS[relation][0]} the {phrase}"
    kind = rng.choice(("count", "exist", "query attribute", "query attribute"))
    if kind == "query attribute":
        attribute = rng.choice(list(_ATTRIBUTES))
        thing = things[rng.choice(among or [0])]
        phrase, told = _describe(rng, thing, attribute)
        found = _matching(things, among, told)
        if len(found) != 1:
            return None
        return Question(
            f"What {attribute} is the {phrase}{place}?", things[found[0]][attribute], kind, kind=attribute
        )
    sought = rng.choice(things) if rng.random() < 0.4 else _thing(rng)
    phrase, told = _describe(rng, sought, plural=kind == "count")
    count = len(_matching(things, among, told))
    if kind == "count":
        return Question(f"How many {phrase} are{place or ' there'}?", str(count), kind)
    return Question(f"Is there a {phrase}{place}?", "yes" if count else "no", kind)


def _thing(rng: Random) -> Thing:
    return {attribute: rng.choice(values) for attribute, values in _ATTRIBUTES.items()}


def generate(split: str) -> Iterator[Example]:
    if split not in SCENES:
        raise InputError(f"the built-in task's splits are {', '.join(SCENES)}, not {split!r}")
    rng = Random(split)
    for index in range(SCENES[split]):
        things = [_thing(rng) for _ in range(rng.randint(3, 7))]
        xs, ys = (rng.sample(range(30, end, 40), len(things)) for end in (480, 320))
        places = list(zip(xs, ys, strict=True))
        nodes = [Node([f"{a}={v}" for a, v in t.items()], p) for t, p in zip(things, places, strict=True)]
        relations = [
            (i, j, name)
            for name, (_, axis, side) in _RELATIONS.items()
            for i, anchor in enumerate(places)
            for j, other in enumerate(places)
            if (other[axis] - anchor[axis]) * side > 0
        ]
        scene = Scene(f"generated scene {index}", nodes, relations)
        questions = list[Question]()
        while len(questions) < _QUESTIONS_A_SCENE:
            if question := _ask(rng, things, scene):
                questions.append(question)
        yield scene, questions
