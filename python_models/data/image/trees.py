"""Constituency parses in Penn brackets, fitted to a question's own words."""

import itertools
import re
from bisect import bisect_left
from collections.abc import Iterator

from ...core.errors import InputError
from ...core.text import Words
from ...core.trees import Span, Tree

MAX_DEPTH = 512
_TOKEN = re.compile(r"\(\s*([^\s()]*)|\)|[^\s()]+")
_ESCAPE = re.compile(r"-[LR][RSC]B-", re.IGNORECASE)  # how a parser writes a bracket of the sentence
_NOUN_PHRASE = re.compile(r"(WH)?NP([-=].*)?", re.IGNORECASE)


def _letters(text: str) -> str:
    """Parsers divide words and spell punctuation in their own ways, but agree on these."""
    return "".join(filter(str.isalnum, text.lower()))


def _constituents(text: str) -> Iterator[tuple[str, int, int] | str]:
    """Each leaf's letters and, as it closes, each bracket's label and range of letters."""
    open_brackets: list[tuple[str, int]] = []  # each one's label, and its first letter
    letter_count = 0
    is_finished = False
    for match in _TOKEN.finditer(text):
        token = match[0]
        label = match[1]  # None unless the token opens a bracket
        if is_finished or (label is None and not open_brackets):
            raise ValueError(f"{token[:40]!r} is outside the tree")
        if label is not None:
            open_brackets.append((label, letter_count))
            if len(open_brackets) > MAX_DEPTH:
                raise ValueError(f"it is more than {MAX_DEPTH} brackets deep")
        elif token == ")":
            yield *open_brackets.pop(), letter_count
            is_finished = not open_brackets
        elif open_brackets[-1][0] != "-NONE-":  # a trace is no word
            letters = _letters(_ESCAPE.sub("", token))
            letter_count += len(letters)
            yield letters
    if not is_finished:
        raise ValueError(
            f"{len(open_brackets)} of its brackets never close" if letter_count else "it is empty"
        )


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
    lettered_words = [word for word, own in enumerate(letters) if own]
    first_letters = [starts[word] for word in lettered_words]
    phrases = dict[Span, None]()  # dictionaries, as sets that keep their order
    expressions = dict[Span, None]()
    for label, first, last in (part for part in parts if not isinstance(part, str)):
        if inside := lettered_words[bisect_left(first_letters, first) : bisect_left(first_letters, last)]:
            span = inside[0], inside[-1] + 1
            phrases[span] = None
            if _NOUN_PHRASE.fullmatch(label):
                expressions[span] = None
    phrases[0, len(words)] = None
    return Tree(len(words), tuple(span for span in phrases if span[1] - span[0] > 1), tuple(expressions))
