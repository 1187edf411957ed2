"""Puts questions that people type into wording that CLEVR has.

Word steps read a sentence backwards, so they would give the last word of "Is the ball left of the cube
red?" to the cube. It is asked as "What color is the ball left of the cube?", and the answer is compared.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ...data.graph import clevr
from .grammar import PLACE

_ADJECTIVE = "|".join(clevr.ADJECTIVES)
_ATTRIBUTE = "|".join(clevr.ATTRIBUTES)
_SHAPE = "|".join(noun for noun in clevr.NOUNS if noun in clevr.MEANINGS)
_VALUE = rf"(?:(?:made of )?(?:{_ADJECTIVE})|a (?:{_SHAPE}))"
_ABOUT_VALUES = re.compile(
    rf"(?P<before>.+ ; )?is (?:the (?P<attribute>{_ATTRIBUTE}) of )?(?P<subject>it|the .+?) "
    rf"(?P<values>{_VALUE}(?:(?: , {_VALUE})*(?: ,)? or {_VALUE})*)"
)
_SAME_MEANING = {
    r"\bhow (?:big|large|small|tiny) is\b": "what size is",  # a model may take "big" for a description
    rf"^what (?:is|s) (?={PLACE})": "what shape is the thing ",
    rf"^what ({_ATTRIBUTE}) is (?={PLACE})": r"what \1 is the thing ",
    rf"^what (?:shape|thing|object) is ({_ADJECTIVE})$": r"what shape is the \1 thing",
}


class Rewording(NamedTuple):
    text: str
    offered: tuple[str, ...] = ()  # the values that the question names: one to verify, or more to choose from

    def answer(self, value: str) -> str | None:
        """To the question as it was asked, given the answer to `text`. None if no offered value is right."""
        if len(self.offered) == 1:
            return "yes" if value in self.offered else "no"
        return value if value in self.offered or not self.offered else None


def with_sentence_marks(question: str) -> str:
    """CLEVR has a semicolon between sentences."""
    return re.sub(r"(?<=\w)[.?!]\s+(?=\w)", "; ", question)


def reword(words: Sequence[str]) -> Rewording:
    text = " ".join(words)
    for pattern, replacement in _SAME_MEANING.items():
        text = re.sub(pattern, replacement, text)
    if not (match := _ABOUT_VALUES.fullmatch(text)):
        return Rewording(text)
    named = [clevr.MEANINGS[word].split("=") for word in match["values"].split() if word in clevr.MEANINGS]
    attribute = match["attribute"] or named[0][0]
    if any(own != attribute for own, _ in named):
        return Rewording(text)
    query = f"{match['before'] or ''}what {attribute} is {match['subject']}"
    return Rewording(query, tuple(value for _, value in named))
