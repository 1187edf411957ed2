"""Turns sentences into padded numbers, in a model's own numbering."""

import difflib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from ..core.errors import InputError, tell
from ..core.text import PAD, UNKNOWN, Words
from ..core.tokens import Tokens, padded

OTHER_ANSWER = "<other>"  # stands for an answer whose text a preprocessed file has lost


class WordNumbers:
    """Numbers sentences by a model's list of words, and pads them."""

    def __init__(self, words: Sequence[str]) -> None:
        self.number = {word: index for index, word in enumerate(words)}
        # The authors' CLEVR vocabulary has no unknown word, so padding stands in.
        self.unknown = self.number.get(UNKNOWN, self.number.get("<UNK>", 0))

    def __call__(self, sentences: Iterable[Words]) -> Tokens:
        return padded([[self.number.get(word, self.unknown) for word in words] for words in sentences])


def never_met(where: str, given: Iterable[str], known: Sequence[str]) -> str | None:
    """Names the words that the model never met, if any. Leaving one out would answer another question."""
    if not (unknown := sorted(set(given).difference(known))[:10]):
        return None
    near = [match for word in unknown for match in difflib.get_close_matches(word, known, 1)]
    hint = f" (it knows {', '.join(map(repr, near))})" if near else ""
    return f"the model was not trained on {', '.join(map(repr, unknown))} in the {where}{hint}"


def list_words(sentences: Iterable[Words]) -> list[str]:
    """A new model's words: padding, the unknown word, and then the others sorted."""
    found: set[str] = set()
    for words in sentences:
        found.update(words)
    return [PAD, UNKNOWN, *sorted(found - {"<UNK>"})]


def list_answers(answers: Iterable[str], most: int, least_uses: int = 1) -> list[str]:
    """The `most` commonest answers that occur `least_uses` times or more, sorted."""
    counts = Counter(answer for answer in answers if answer != OTHER_ANSWER)
    ranked = sorted(counts, key=lambda answer: (-counts[answer], answer))[:most]
    if not (found := sorted(answer for answer in ranked if counts[answer] >= least_uses)):
        raise InputError(f"no answer occurs {least_uses} times or more in the training data")
    if rare := len(counts) - len(found):
        tell(f"The model cannot give the {rare:,} rarest answers; see most_answers and least_uses.")
    return found


def by_number(table: Mapping[str, int], where: object) -> list[str]:
    """The authors' map from token to number, as a list."""
    if sorted(table.values()) != list(range(len(table))):
        raise InputError(f"{where}: a vocabulary must number its entries 0, 1, 2...")
    return sorted(table, key=table.__getitem__)
