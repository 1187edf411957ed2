"""Questions and options on their way into a video or image model."""

import importlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..data.folders import TABLE
from ..data.text import Words, normalize_value, question_words
from ..data.vocabulary import WordNumbers, refuse_unknown
from ..errors import InputError
from ..queries import Query
from ..tokens import Tokens
from ..training.task import Trained

MOST_PIECES = 120  # of a question or an option: with 256 of subtitles, they fit BERT's 512


def rounded_up(length: int, multiple: int) -> int:
    """The least multiple that `length` fits in."""
    return -(-length // multiple) * multiple


class SentenceEncoder:
    """Numbers sentences by the model's `words`, or by BERT's pieces. Widths are multiples of `pad_to`."""

    def __init__(
        self, config: Any, words: Sequence[str], pad_to: int = 1, most_pieces: int = MOST_PIECES
    ) -> None:
        self.pad_to = pad_to
        self.pieces = None
        if config.text == "bert":
            bert = importlib.import_module("python_models.layers.bert")  # slow to import
            self.pieces = bert.WordPieces(config.bert, most_pieces)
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


def _unknown_words(query: Query, sentences: Sequence[Words], known: Sequence[str]) -> tuple[str, ...]:
    """Refuses words that the model never met or, where the query allows them, gives a warning."""
    unknown = sorted({word for words in sentences for word in words}.difference(known))
    if not unknown:
        return ()
    if not query.allow_unknown:
        refuse_unknown("question or its options" if query.options else "question", unknown, known)
    listed = ", ".join(map(repr, unknown[:10]))
    return (f"the model was not trained on {listed}, so it may be answering another question",)


def _unread_pieces(sentences: Sequence[Words], config: Any) -> tuple[str, ...]:
    """A warning, if BERT will not be given all of a sentence."""
    lengths = SentenceEncoder(config, (), most_pieces=MOST_PIECES + 1)(sentences).lengths
    if lengths.max() <= MOST_PIECES:
        return ()
    return (f"the model reads only the first {MOST_PIECES} word pieces of a question or an option",)


def read_wording(query: Query, trained: Trained) -> Wording:
    """Refuses options that do not suit the model, and words that it never met unless those are allowed."""
    config = trained.saved.config
    schema = trained.saved.schema
    if schema.decoder == "choice" and len(query.options) < 2:
        raise InputError("this model chooses among two or more --options")
    if schema.decoder != "choice" and query.options:
        raise InputError("this model takes no --options")
    question = question_words(query.question, "the question")
    # As in training, where a table's options lose a final full stop and a benchmark's keep it.
    texts = map(normalize_value, query.options) if trained.dataset == TABLE else query.options
    options = tuple(question_words(text, f"the option {text[:40]!r}") for text in texts)
    if config.text == "bert":
        return Wording(question, options, _unread_pieces([question, *options], config))
    return Wording(question, options, _unknown_words(query, [question, *options], schema.words))
