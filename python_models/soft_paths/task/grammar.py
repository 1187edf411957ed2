"""Finds the descriptions in a question about CLEVR-like things, and what is left around them.

"Is the ball left of the cube red?" has the description "the ball left of the cube", and the *form*
"is [one+] [adjective]". A form that training never had is refused, as is a description that should fit
one thing and does not. The model never sees any of this.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ...data.graph import clevr
from ..schema import Schema

IT = "it"
_ADJECTIVE = "|".join(clevr.ADJECTIVES)
_NOUN = "|".join(clevr.NOUNS)
_ATTRIBUTE = "|".join(clevr.ATTRIBUTES)
PLACE = r"(?:(?:to|on) the )?(?:left|right) (?:side )?of|in front of|behind"
# Each is followed by a space, as every word of the text is.
_THINGS = re.compile(rf"(the |what )?(other |another )?((?:(?:{_ADJECTIVE}) )*(?:{_NOUN}))(s?) ")
_RELATION = rf"(?:(?P<place>{PLACE})|(?:made of |of )?the same (?P<attribute>{_ATTRIBUTE}) as) "
_VERB = r"(?P<that>that )?(?P<verb>(?:is|are|has|have) )?"
_LINK = re.compile(rf"{_VERB}(?:both )?{_RELATION}")
_SECOND_LINK = re.compile(rf"and {_VERB}{_RELATION}")
_BARE_RELATION = re.compile(_RELATION)
_INTRODUCTION = re.compile(r"there is (a|an|another) ")
_DESCRIBING = re.compile(rf"\b(?:(?:{_ADJECTIVE}) )*(?:{_NOUN})(?=s?\b)")
_DEEPEST = 16  # descriptions within descriptions; CLEVR has four


class Link(NamedTuple):
    """A relation to one thing, as in "left of the cube" or "the same size as it"."""

    relation: str  # a spatial relation's name, or an attribute's
    anchor: "Description | None"  # None for "it"
    is_bare: bool  # without "that is", so it might be the sentence's predicate instead


class Description(NamedTuple):
    text: str
    words: list[str]  # its adjectives and its noun, in the singular
    links: list[Link]
    means_one: bool


class Sentence(NamedTuple):
    form: str
    descriptions: list[Description]  # the outermost ones
    relations: list[str]  # those that stand outside any description


def _relation_name(match: re.Match[str]) -> str:
    return match["attribute"] or re.findall("left|right|front|behind", match["place"])[0]


class _Reader:
    """Goes through one sentence, from left to right."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.at = 0

    def description(self, depth: int = 0) -> Description | None:
        """The one that begins here. Within another, it must be of one thing."""
        start = self.at
        if not (things := _THINGS.match(self.text, start)):
            return None
        article, _, words, plural = things.groups()
        # An anchor may lack its article, as in "left of red cube".
        is_definite = not plural and (article == "the " or bool(depth and not article))
        if depth and not is_definite:
            return None
        self.at = things.end()
        links = []
        if depth < _DEEPEST and (first := self._link(_LINK, depth, after_definite=is_definite)):
            links.append(first)
            # "and" joins the relations of the outermost description.
            if not depth and (second := self._link(_SECOND_LINK, depth, after_definite=False)):
                links.append(second)
        means_one = is_definite or (article == "what " and not plural)
        return Description(self.text[start : self.at - 1], words.split(), links, means_one)

    def _link(self, pattern: re.Pattern[str], depth: int, after_definite: bool) -> Link | None:
        start = self.at
        if not (link := pattern.match(self.text, start)):
            return None
        # "Is the cube the same size as…" and "Does the cube have…" say something of the cube.
        if after_definite and not link["that"] and (link["verb"] or link["attribute"]):
            return None
        self.at = link.end()
        if self.text.startswith(f"{IT} ", self.at):
            self.at += len(IT) + 1
            return Link(_relation_name(link), None, not link["that"])
        if anchor := self.description(depth + 1):
            return Link(_relation_name(link), anchor, not link["that"])
        self.at = start
        return None

    def sentence(self) -> Sentence:
        form: list[str] = []
        descriptions = []
        relations = []
        follows_relation = False
        while self.at < len(self.text):
            start = self.at
            if found := self.description(depth=int(follows_relation)):
                descriptions.append(found)
                form.append(self._symbol(found, start, is_listed=form[-1:] in (["and"], ["or"])))
                follows_relation = False
            elif relation := _BARE_RELATION.match(self.text, start):
                self.at = relation.end()
                relations.append(_relation_name(relation))
                form.append("[place]" if relation["place"] else "[same]")
                follows_relation = True
            else:
                self.at = self.text.index(" ", start) + 1
                word = self.text[start : self.at - 1]
                is_adjective = word in clevr.ADJECTIVES and form[-1:] != ["how"]
                form.append("[adjective]" if is_adjective else "a" if word == "an" else word)
                follows_relation = False
        return Sentence(" ".join(form), descriptions, relations)

    def _symbol(self, found: Description, start: int, is_listed: bool) -> str:
        """A plus marks a relation that might be misread.

        That is one with more words after it, which a model might take for a part of it, and one at the
        end of a list, as in "cubes and balls left of it", which may belong to the whole list.
        """
        things = _THINGS.match(self.text, start)
        assert things
        article, other, _, plural = things.groups("")
        name = "one" if found.means_one and article != "what " else f"{article}noun{plural}"
        if not found.links:
            return f"[{other}{name}]"
        mark = "&" if len(found.links) > 1 else "+" * (is_listed or self.at < len(self.text))
        return f"a [{name}{mark}]" if other == "another " else f"[{name}{mark}]"


def _has_bare_link(description: Description | None) -> bool:
    links = description.links if description else []
    return any(link.is_bare or _has_bare_link(link.anchor) for link in links)


def _read_sentence(words: Sequence[str], is_last: bool) -> Sentence:
    text = "".join(f"{word} " for word in words)
    form, descriptions, relations = _Reader(text).sentence()
    if form == "is [one]" and descriptions[0].links:
        # In "Is the ball left of the cube?", the relation is what is asked, unless another could be.
        ((relation, anchor, is_bare),) = descriptions[0].links
        if is_bare and anchor and not _has_bare_link(anchor):
            subject = descriptions[0]._replace(text=" ".join(["the", *descriptions[0].words]), links=[])
            return Sentence("is [one] [place] [one]", [subject, anchor], [relation])
    if not is_last and descriptions and _INTRODUCTION.match(text):  # it is the next sentence's "it"
        descriptions[0] = descriptions[0]._replace(means_one=True)
    return Sentence(form, descriptions, relations)


def suits(schema: Schema) -> bool:
    """Whether a model's things are described as CLEVR's are. The built-in task's are too."""
    return not schema.labels and bool(schema.values) and set(schema.values) <= clevr.WORDS_FOR.keys()


def in_outline(words: Sequence[str]) -> str:
    """A text of the same form, which many questions share."""
    return _DESCRIBING.sub("thing", " ".join(words))


def read_sentences(words: Sequence[str]) -> list[Sentence]:
    parts = [part.split() for part in " ".join(words).split(";") if part.strip()]
    return [_read_sentence(part, number == len(parts)) for number, part in enumerate(parts, 1)]


def form_of(sentences: Sequence[Sentence]) -> str:
    return " ; ".join(sentence.form for sentence in sentences)
