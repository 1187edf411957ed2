"""Questions and options on their way into a video or image model."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..core.answers import Query
from ..core.errors import InputError, NeverMet
from ..core.family import Trained
from ..core.text import Words, normalize_value, question_words, refuse_clash_of_case
from ..core.tokens import Tokens, rounded_up
from ..data.folders import TABLE
from ..data.io.question_tables import refuse_rows
from ..data.vocabulary import WordNumbers, never_met

MOST_PIECES = 120  # of a question or an option: with 256 of subtitles, they fit BERT's 512
_CHUNK = 4096  # sentences that are divided into pieces at once


class SentenceEncoder:
    """Numbers sentences by the model's `words`, or by BERT's pieces. Widths are multiples of `pad_to`."""

    def __init__(
        self, config: Any, words: Sequence[str], pad_to: int = 1, most_pieces: int = MOST_PIECES
    ) -> None:
        self.pad_to = pad_to
        self.pieces = None
        if config.text == "bert":
            from .bert import WordPieces  # transformers is slow to import

            self.pieces = WordPieces(config.bert, most_pieces)
        self.number = self.pieces or WordNumbers(words)

    def __call__(self, sentences: Iterable[Words]) -> Tokens:
        ids, lengths = self.number(sentences)
        width = rounded_up(ids.shape[1], self.pad_to)
        if self.pieces:
            width = min(width, self.pieces.most)
        return Tokens(F.pad(ids, (0, width - ids.shape[1])), lengths)

    def options(self, questions: Sequence[Any], count: int) -> tuple[Tokens | None, Tensor | None]:
        """Each question's options, padded to `[B, count]`, and which of them are its own."""
        if not count:
            return None, None
        offered = [question.options for question in questions]
        sentences = [words for own in offered for words in (*own, *[()] * (count - len(own)))]
        mask = torch.arange(count) < torch.tensor([len(own) for own in offered])[:, None]
        return self(sentences).grouped(len(offered), count), mask

    def spell(self, words: Words) -> list[str]:
        """What the model's attention has a weight for: the words, or BERT's pieces of them."""
        return self.pieces.spell(self.pieces([words]).ids[0].tolist()) if self.pieces else list(words)


def count_options(questions: Sequence[Any], decoder: str) -> int:
    """The most options that a question has. Refuses questions that do not suit the decoder."""
    for question in questions:
        if bool(question.options) != (decoder == "choice"):
            if question.options:
                raise InputError(f"question {question.id} has options, but the model takes none")
            raise InputError(f"question {question.id} has no options, but the model chooses among them")
    return max(len(question.options) for question in questions)


class Wording(NamedTuple):
    """A typed question and its options as words, with any doubts about them."""

    question: Words
    options: tuple[Words, ...]
    warnings: tuple[str, ...]


def too_long(sentences: Sequence[Words], config: Any, most: int, what: str) -> list[str | None]:
    """For each sentence that BERT cannot be given whole, the cause."""
    if config.text != "bert":
        return [None] * len(sentences)
    encode = SentenceEncoder(config, (), most_pieces=most + 1)
    chunks = (sentences[first : first + _CHUNK] for first in range(0, len(sentences), _CHUNK))
    cause = f"{what} is too long for BERT, which is given {most} word pieces at most"
    return [cause if length > most else None for chunk in chunks for length in encode(chunk).lengths.tolist()]


def find_doubts(asked: Sequence[Sequence[Words]], config: Any, known: Sequence[str]) -> list[str | None]:
    """For each question, given with its options after it, why the model cannot read it."""
    if config.text == "bert":
        sentences = [words for own in asked for words in own]
        causes = iter(too_long(sentences, config, MOST_PIECES, "a question or an option"))
        return [next(filter(None, list(islice(causes, len(own)))), None) for own in asked]
    vocabulary = set(known) - {"<UNK>"}  # the authors' files have that for any word that they lack
    doubts: list[str | None] = []
    for own in asked:
        unknown = {word for words in own for word in words} - vocabulary
        where = "question or its options" if len(own) > 1 else "question"
        # Looking for near words is slow, and only a single question's cause is shown to anyone.
        doubts.append(never_met(where, unknown, list(vocabulary) if len(asked) == 1 and unknown else ()))
    return doubts


def doubts_about_split(questions: Sequence[Any], config: Any, known: Sequence[str]) -> list[str | None]:
    return find_doubts([(question.words, *question.options) for question in questions], config, known)


def refuse_any(questions: Sequence[Any], doubts: Sequence[str | None]) -> None:
    """For training, which would otherwise learn from a part of a text."""
    refuse_rows(
        [f"question {one.id}: {doubt}" for one, doubt in zip(questions, doubts, strict=True) if doubt]
    )


def overruled(doubt: str | None, query: Query) -> tuple[str, ...]:
    """Refuses the query or, if it allows a guess, gives the warning."""
    if doubt and not query.allow_unknown:
        raise NeverMet(doubt)
    return (doubt,) if doubt else ()


def read_wording(query: Query, trained: Trained) -> Wording:
    """Refuses options that do not suit the model, and a question that it cannot read."""
    config = trained.saved.config
    schema = trained.saved.schema
    if schema.decoder == "choice" and len(query.options) < 2:
        raise InputError("this model chooses among two or more --options")
    if schema.decoder != "choice" and query.options:
        raise InputError("this model takes no --options")
    refuse_clash_of_case(query.options, "the question", "options")
    question = question_words(query.question, "the question")
    # As in training, where a table's options lose a final full stop and a benchmark's keep it.
    texts = map(normalize_value, query.options) if trained.dataset == TABLE else query.options
    options = tuple(question_words(text, f"the option {text[:40]!r}") for text in texts)
    (doubt,) = find_doubts([(question, *options)], config, schema.words)
    return Wording(question, options, overruled(doubt, query))
