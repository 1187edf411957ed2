"""Constituency parses in Penn brackets, fitted to a question's own words."""

import bisect
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from ...errors import InputError
from ..text import Words

MAX_DEPTH = 512
Span = tuple[int, int]  # the first word, and one past the last
_TOKEN = re.compile(r"\(\s*([^\s()]*)|\)|[^\s()]+")
_ESCAPE = re.compile(r"-[LR][RSC]B-", re.IGNORECASE)
_NOUN_PHRASE = re.compile(r"(WH)?NP([-=].*)?", re.IGNORECASE)


class Tree(NamedTuple):
    """Its nodes are the words, then the phrases. A phrase comes after its children, so the root is last."""

    words: int
    phrases: tuple[Span, ...]  # each of two words or more
    expressions: tuple[Span, ...]  # the noun phrases and wh-noun phrases, which may be single words

    @property
    def spans(self) -> list[Span]:
        return [*((word, word + 1) for word in range(self.words)), *self.phrases]

    def children(self) -> list[list[int]]:
        """Of each phrase."""
        spans = self.spans
        top = list(range(self.words))  # the highest node from each word
        found = []
        for node, (start, end) in enumerate(self.phrases, self.words):
            found.append([top[start]])
            while (place := spans[found[-1][-1]][1]) < end:
                found[-1].append(top[place])
            top[start] = node
        return found


def _letters(text: str) -> str:
    """Parsers divide words and spell punctuation in their own ways, but agree on these."""
    return "".join(filter(str.isalnum, text.lower()))


def _constituents(text: str) -> Iterator[tuple[str, int, int] | str]:
    """Each leaf's letters and, as it closes, each bracket's label and range of letters."""
    open_brackets: list[tuple[str, int]] = []
    place = 0
    closed = False
    for token in _TOKEN.finditer(text):
        if closed or not (open_brackets or token[1] is not None):
            raise ValueError(f"{token[0][:40]!r} is outside the tree")
        if token[1] is not None:
            open_brackets.append((token[1], place))
            if len(open_brackets) > MAX_DEPTH:
                raise ValueError(f"it is more than {MAX_DEPTH} brackets deep")
        elif token[0] == ")":
            yield *open_brackets.pop(), place
            closed = not open_brackets
        elif open_brackets[-1][0] != "-NONE-":  # a trace is no word
            yield (letters := _letters(_ESCAPE.sub("", token[0])))
            place += len(letters)
    if not closed:
        raise ValueError(f"{len(open_brackets)} of its brackets never close" if place else "it is empty")


def read_brackets(text: str, where: str) -> list[tuple[str, int, int] | str]:
    """Parses one tree in Penn brackets. `where` names it in messages."""
    try:
        return list(_constituents(text))
    except ValueError as error:
        raise InputError(f"{where}: the parse is malformed: {error}") from error


def fit_parse(text: str, words: Words, where: str) -> Tree:
    """The tree over the question's own words, which a parser may have divided otherwise."""
    parts = read_brackets(text, where)
    letters = [_letters(word) for word in words]
    if "".join(part for part in parts if isinstance(part, str)) != "".join(letters):
        raise InputError(f"{where}: the parse is not of the words {' '.join(words)!r}")
    # A word belongs where its first letter does, and a mark between phrases to neither.
    starts = [0, *itertools.accumulate(map(len, letters))]
    spelt = [word for word, own in enumerate(letters) if own]
    firsts = [starts[word] for word in spelt]
    phrases = dict[Span, None]()
    expressions = dict[Span, None]()
    for label, first, last in (part for part in parts if not isinstance(part, str)):
        if inside := spelt[bisect.bisect_left(firsts, first) : bisect.bisect_left(firsts, last)]:
            phrases[inside[0], inside[-1] + 1] = None
            if _NOUN_PHRASE.fullmatch(label):
                expressions[inside[0], inside[-1] + 1] = None
    phrases[0, len(words)] = None
    return Tree(len(words), tuple(span for span in phrases if span[1] - span[0] > 1), tuple(expressions))
