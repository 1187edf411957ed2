"""Short questions about a CLEVR scene, worded as people type them, to train on beside CLEVR's own.

No form moves to the things that share an attribute, so none holds a construction of CLOSURE.
"""

from collections.abc import Callable, Iterator
from random import Random

from .clevr import WORDS_FOR
from .graphs import GENERATED, Question, Scene

# Words that are read as one of CLEVR's.
SYNONYMS = {
    "colour": "color",
    "grey": "gray",
    "violet": "purple",
    "turquoise": "cyan",
    "box": "cube",
    "boxes": "cubes",
    "item": "thing",
    "items": "things",
    "huge": "large",
    "little": "small",
    "glossy": "shiny",
    "from": "of",
    "which": "what",
    "type": "kind",
}
_WORDS = {value.partition("=")[2]: words for value, words in WORDS_FOR.items()} | {"": ("thing", "object")}
_PLACES = {
    "left": ("left of", "to the left of", "on the left of"),
    "right": ("right of", "to the right of", "on the right of"),
    "front": ("in front of",),
    "behind": ("behind",),
}
_ADJECTIVES = ("size", "color", "material")
_PREDICATES = {"adjective": _ADJECTIVES, "material": ("material",), "kind": ("shape",)}
_SHOWN = ("shown", "pictured", "visible", "present")
_IN_THE_SCENE = (
    *(f"in {this} {scene}" for this in ("the", "this") for scene in ("scene", "image", "picture", "photo")),
    "here",
)

# {one} describes exactly one thing, and {some} any number. {where} is a relation to one thing or
# nothing, and {place} is such a relation or the whole scene. {adjective}, {material} and {kind} say one
# thing more of the {noun}.
_COUNT = (
    "How many {some}s are there {where}",
    "How many {some}s are there {place}",
    "How many {some}s are {place}",
    "How many {some}s {where}",
    "How many {some}s do you see {where}",
    "How many {some}s can you see {where}",
    "How many {some}s are there in total",
    "How many {some}s does the scene contain",
    "How many {some}s does the image have",
    "How many {nouns} are {adjective}",
    "How many of the {nouns} are {adjective}",
    "How many {nouns} {scene} are {adjective}",
    "How many {nouns} are made of {material}",
    "How many of the {nouns} are made of {material}",
    "How many {nouns} are {kind}s",
    "How many of the {nouns} are {kind}s",
    "How many {some}s are {shown}",
    "How many total {some}s are there",
    "Count the {some}s {where}",
    "Count the number of {some}s {where}",
    "What is the number of {some}s {where}",
    "What is the total number of {some}s {where}",
    "Tell me how many {some}s there are {where}",
)
_EXIST = (
    "Is there a {some} {where}",
    "Is there a {some} {place}",
    "Is there any {some} {where}",
    "Are there {some}s {where}",
    "Are there any {some}s {place}",
    "Do you see a {some} {where}",
    "Can you see any {some}s {where}",
    "Does the scene contain a {some}",
    "Does the image have any {some}s",
    "Is there anything {adjective} {where}",
    "Is there something {adjective} {where}",
    "Is anything {adjective}",
    "Are any of the {nouns} {adjective}",
    "Is any {noun} {adjective}",
    "Are any {nouns} {adjective}",
    "Are any of the {nouns} {kind}s",
    "Are there any {some}s {where}",
    "Are there {some}s {place}",
)
# In a list of nouns, "and" means "or". No relation follows one, as it would belong to both.
_COUNT_EITHER = (
    "How many {some}s {link} {other}s are there",
    "How many {some}s {link} {other}s are there {scene}",
    "How many {some}s {link} {other}s are {scene}",
    "How many {some}s {link} {other}s are there in total",
    "Count the {some}s {link} {other}s",
    "What is the total number of {some}s {link} {other}s",
)
_EXIST_EITHER = ("Is there a {some} or a {other}", "Are there any {some}s or {other}s")
_QUERY = (
    "What {attribute} is the {one} {where}",
    "What is the {attribute} of the {one} {where}",
    "What's the {attribute} of the {one} {where}",
    "What {attribute} does the {one} {where} have",
    "What {attribute} has the {one} {where}",
    "Tell me the {attribute} of the {one} {where}",
    "The {one} {where} is what {attribute}",
    "What is the {one}'s {attribute}",
    "What {attribute} is the {one} {place}",
    "What is the {attribute} of the {one} {place}",
)
_QUERY_OF = {
    "size": ("How big is the {one} {where}", "How large is the {one} {where}"),
    "material": (
        "What is the {one} {where} made of",
        "What material is the {one} {where} made of",
        "What kind of material is the {one} {where}",
        "What kind of material is the {one} {where} made of",
    ),
    "shape": ("What is the {one} {where}", "What kind of object is the {one} {where}"),
}


class _NoQuestionError(Exception):
    """The scene does not suit the question that was begun: nothing fits, or nothing fits alone."""


class _Asker:
    def __init__(self, scene: Scene, rng: Random) -> None:
        self.rng = rng
        self.relations = scene.relations
        self.things = [dict(value.partition("=")[::2] for value in node.values) for node in scene.nodes]
        self.everything = list(range(len(self.things)))

    def word(self, value: str) -> str:
        return self.rng.choice(_WORDS.get(value, (value,)))

    def phrase(self, told: dict[str, str]) -> str:
        adjectives = [self.word(told[name]) for name in _ADJECTIVES if name in told]
        return " ".join([*adjectives, self.word(told.get("shape", ""))])

    def some_of(self, thing: dict[str, str], hidden: str = "") -> dict[str, str]:
        chances = {name: 0.6 if name == "shape" else 0.3 for name in thing if name != hidden}
        return {name: thing[name] for name, chance in chances.items() if self.rng.random() < chance}

    def matching(self, told: dict[str, str], among: list[int]) -> list[int]:
        return [i for i in among if told.items() <= self.things[i].items()]

    def one(self, among: list[int], hidden: str = "") -> tuple[int, str]:
        """A thing, and a phrase that fits it alone."""
        if not among:
            raise _NoQuestionError
        chosen = self.rng.choice(among)
        for _ in range(6):
            told = self.some_of(self.things[chosen], hidden)
            if self.matching(told, among) == [chosen]:
                return chosen, self.phrase(told)
        raise _NoQuestionError

    def beside(self) -> tuple[list[int], str]:
        """The things on one side of another, and the words for that."""
        anchor, phrase = self.one(self.everything)
        side = self.rng.choice(list(_PLACES))
        among = [j for i, j, name in self.relations if i == anchor and name == side]
        return among, f"{self.rng.choice(_PLACES[side])} the {phrase}"

    def setting(self, form: str) -> tuple[list[int], dict[str, str]]:
        if ("{where}" in form or "{place}" in form) and self.rng.random() < 0.35:
            among, words = self.beside()
            return among, {"where": words, "place": words}
        return self.everything, {"where": "", "place": self.rng.choice(_IN_THE_SCENE)}

    def mixed_thing(self) -> dict[str, str]:
        return {name: self.rng.choice(self.things)[name] for name in self.things[0]}

    def about_a_set(self, forms: tuple[str, ...]) -> tuple[str, int]:
        form = self.rng.choice(forms)
        among, fields = self.setting(form)
        thing = self.mixed_thing()
        told = self.some_of(thing)
        fields |= {"scene": self.rng.choice(_IN_THE_SCENE), "shown": self.rng.choice(_SHOWN)}
        for slot, attributes in _PREDICATES.items():
            if f"{{{slot}}}" in form:
                attribute = self.rng.choice(attributes)
                told = self.some_of(thing, attribute) if "{noun" in form else {}
                noun = self.phrase(told)
                fields |= {"noun": noun, "nouns": f"{noun}s", slot: self.word(thing[attribute])}
                told[attribute] = thing[attribute]
        return form.format(some=self.phrase(told), **fields), len(self.matching(told, among))

    def count(self) -> tuple[str, str]:
        text, found = self.about_a_set(_COUNT)
        return text, str(found)

    def exist(self) -> tuple[str, bool]:
        text, found = self.about_a_set(_EXIST)
        return text, found > 0

    def about_two_kinds(self, forms: tuple[str, ...]) -> tuple[str, int]:
        """The first has an adjective only if the second has, as "red cubes and spheres" has two meanings."""
        one = {"shape": self.mixed_thing()["shape"]}
        other = self.some_of(self.mixed_thing()) | {"shape": self.mixed_thing()["shape"]}
        if one["shape"] == other["shape"]:
            raise _NoQuestionError
        if len(other) > 1:
            one = self.some_of(self.mixed_thing()) | one
        fields = {"link": self.rng.choice(("and", "and", "or")), "scene": self.rng.choice(_IN_THE_SCENE)}
        text = self.rng.choice(forms).format(some=self.phrase(one), other=self.phrase(other), **fields)
        return text, sum(len(self.matching(told, self.everything)) for told in (one, other))

    def count_either(self) -> tuple[str, str]:
        text, found = self.about_two_kinds(_COUNT_EITHER)
        return text, str(found)

    def exist_either(self) -> tuple[str, bool]:
        text, found = self.about_two_kinds(_EXIST_EITHER)
        return text, found > 0

    def count_by_two_adjectives(self) -> tuple[str, str]:
        noun = self.rng.choice(({}, {"shape": self.mixed_thing()["shape"]}))
        names = self.rng.choices(_ADJECTIVES, k=2)
        values = [self.mixed_thing()[name] for name in names]
        link = "or" if names[0] == names[1] else self.rng.choice(("and", "and", "or"))
        first, second = (
            set(self.matching(noun | {name: value}, self.everything))
            for name, value in zip(names, values, strict=True)
        )
        text = f"How many {self.phrase(noun)}s are {self.word(values[0])} {link} {self.word(values[1])}"
        return text, str(len(first & second if link == "and" else first | second))

    def query(self) -> tuple[str, str]:
        attribute = self.rng.choice(list(self.things[0]))
        form = self.rng.choice(_QUERY + 2 * _QUERY_OF.get(attribute, ()))
        among, fields = self.setting(form)
        chosen, phrase = self.one(among, attribute)
        return form.format(attribute=attribute, one=phrase, **fields), self.things[chosen][attribute]

    def what_is_beside(self) -> tuple[str, str]:
        among, place = self.beside()
        if len(among) != 1:
            raise _NoQuestionError
        opening = self.rng.choice(("What is", "What's", "What object is", "What shape is"))
        return f"{opening} {place}", self.things[among[0]]["shape"]

    def verify(self) -> tuple[str, bool]:
        attribute = self.rng.choice(list(self.things[0]))
        chosen, phrase = self.one(self.everything, attribute)
        value = self.rng.choice((self.things[chosen], self.mixed_thing(), self.mixed_thing()))[attribute]
        link = {"shape": "a", "material": self.rng.choice(("", "made of"))}.get(attribute, "")
        text = f"Is the {phrase} {link} {self.word(value)}"
        return text, value == self.things[chosen][attribute]

    def verify_place(self) -> tuple[str, bool]:
        among, place = self.beside()
        chosen, phrase = self.one(self.everything)
        if self.rng.random() < 0.25:
            return f"{self.rng.choice(('Is there anything', 'Is anything'))} {place}", bool(among)
        return f"Is the {phrase} {place}", chosen in among

    def compare(self) -> tuple[str, bool]:
        if self.rng.random() < 0.5:
            attribute = self.rng.choice(list(self.things[0]))
            first, one = self.one(self.everything, attribute)
            second, other = self.one(self.everything, attribute)
            if first == second:
                raise _NoQuestionError
            text = f"Are the {one} and the {other} the same {attribute}"
            return text, self.things[first][attribute] == self.things[second][attribute]
        sides = [self.some_of(self.mixed_thing()) for _ in range(2)]
        some, others = (self.phrase(told) for told in sides)
        left, right = (len(self.matching(told, self.everything)) for told in sides)
        forms = [("more", "than", left > right), ("fewer", "than", left < right)]
        forms += [("less", "than", left < right), ("as many", "as", left == right)]
        degree, link, holds = self.rng.choice(forms)
        return f"Are there {degree} {some}s {link} {others}s", holds


_Kind = Callable[[_Asker], tuple[str, str | bool]]
_KINDS: list[_Kind] = [_Asker.count, _Asker.exist, _Asker.query, _Asker.verify]
_KINDS *= 2
_KINDS += [_Asker.what_is_beside, _Asker.verify_place, _Asker.compare]
_KINDS += [_Asker.count_either, _Asker.exist_either, _Asker.count_by_two_adjectives]


def generate(scene: Scene, count: int, seed: int) -> Iterator[Question]:
    """At most `count` questions, always the same ones for a scene and a seed."""
    asker = _Asker(scene, Random(seed))
    for _ in range(10 * count if scene.nodes else 0):
        try:
            text, answer = asker.rng.choice(_KINDS)(asker)
        except _NoQuestionError:
            continue
        if isinstance(answer, bool):
            answer = "yes" if answer else "no"
        yield Question(" ".join(text.split()) + "?", answer, GENERATED)
        count -= 1
        if not count:
            return
