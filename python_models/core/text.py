"""Divides text into words, and gives each answer one spelling."""

import re
import sys
import unicodedata
from collections.abc import Iterable

import regex

from .errors import InputError

PAD = "<pad>"
UNKNOWN = "<unknown>"
NAME = "<name>"  # the attribute that holds a node's name, in one's own graphs
MAX_WORDS = 512
_TOKEN = re.compile(r"\w+|[;,]")
_LETTER = r"[\w\p{M}]"  # with the vowel signs of Thai and Hindi
_EXACT_TOKEN = regex.compile(
    rf"(?:(?<!{_LETTER})[-−.](?=\d))?{_LETTER}+(?:(?<=\d)[.,:/-]\d{_LETTER}*)*"  # -1, 1.5, 2024-01-31
    rf"|(?<={_LETTER})-(?!{_LETTER})|(?<!{_LETTER})-(?={_LETTER})"  # the sign of A-, and not t-shirt's hyphen
    r"|(?!`)[\p{S}#%&*@;,]"
)
_CLITIC = r"(?:s|re|ll|ve|d|m)\b"
_TREEBANK_TOKEN = re.compile(
    rf"\w+?(?=n't\b)|n't\b|'{_CLITIC}"  # is n't, dog 's
    rf"|\w+(?:[-./+]\w+|(?<=\d)[,:]\d+|'(?!{_CLITIC})\w+)*"  # t-shirt, 10,000, o'clock
    r"|\S"
)
_FULL_STOP = re.compile(r"(?<=\w)\.$")
_WHOLE_NUMBER = re.compile(r"(-?\d+)\.0+")
Words = tuple[str, ...]


def _folded(text: str) -> str:
    """One spelling for every letter case, and for each way to write an accent or a space."""
    return unicodedata.normalize("NFKC", text).lower()


def word_matches(text: str, exact: bool) -> list[re.Match[str]]:
    """Where the words of `tokenize` stand, in the text's NFKC form."""
    return list((_EXACT_TOKEN if exact else _TOKEN).finditer(unicodedata.normalize("NFKC", text)))


def tokenize(text: str, exact: bool = False) -> list[str]:
    """Lower-cased words, and the marks that separate clauses. A final ? or . is optional.

    With `exact`, signs and symbols are kept too, as they tell C from C++ and 1 from -1.
    """
    words = (_EXACT_TOKEN if exact else _TOKEN).findall(unicodedata.normalize("NFKC", text))
    return [word.lower() for word in words]


def treebank_words(text: str) -> Words:
    """Lower-cased and without a final `?`, divided as the authors' vocabularies and GloVe are."""
    text = _folded(text).replace("’", "'").strip().removesuffix("?")
    return tuple(map(sys.intern, _TREEBANK_TOKEN.findall(text)))


def question_words(text: str, where: object) -> Words:
    """Refuses a question with no words, or with too many."""
    words = treebank_words(text)
    if not 0 < len(words) <= MAX_WORDS:
        raise InputError(f"{where} has {len(words):,} words; it needs 1 to {MAX_WORDS}")
    return words


def benchmark_words(text: str, where: object) -> Words:
    """As `question_words`, but a bare question mark passes, as a benchmark's score must count it."""
    return ("?",) if text.strip() == "?" else question_words(text, where)


def normalize(label: str) -> str:
    """An answer or an attribute's value, whatever its letter case and spacing."""
    return " ".join(_folded(label).split())


def normalize_value(label: str) -> str:
    """As `normalize`, and without a final full stop or the zeros that pandas puts after a whole number."""
    text = _FULL_STOP.sub("", normalize(label))
    whole = _WHOLE_NUMBER.fullmatch(text)
    return whole[1] if whole else text


def as_written(label: str) -> str:
    """A name, whatever its spacing and the way that its accents are stored."""
    return " ".join(unicodedata.normalize("NFC", label).split())


def refuse_clash_of_case(texts: Iterable[str], where: object, what: str) -> None:
    """For texts that are compared in lower case. That is harmless for Red and RED, but not for mW and MW."""
    spellings: dict[str, str] = {}
    for text in map(as_written, texts):
        other = spellings.setdefault(text.lower(), text)
        if other != text and any(_has_inner_capital(word) for word in f"{text} {other}".split()):
            raise InputError(
                f"{where}: the {what} {other!r} and {text!r} differ only in letter case; rename one"
            )


def _has_inner_capital(word: str) -> bool:
    return word not in (word.lower(), word.upper(), word.title(), word.capitalize())


class Numbering(dict[str, int]):
    """Numbers each string when it is first looked up."""

    def __missing__(self, key: str) -> int:
        self[key] = len(self)
        return self[key]
