"""Where a question's sentences begin and end, and the order in which word steps read them."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

SENTENCE_END = ";"


class Sentences(NamedTuple):
    """For each place `[B, S]`. The mark that ends a sentence belongs to it, but is none of its words.

    Reversing each sentence moves no word out of it, so a place may be a word's or a step's.
    """

    is_mark: Tensor
    is_word: Tensor
    in_first: Tensor  # whether it is a word of the first sentence
    in_last: Tensor
    first: Tensor  # the place of the sentence's first word
    last: Tensor
    fellows: Tensor  # [B, S, S]: the words of its sentence

    def reading_order(self) -> Tensor:
        """The place of the word that each step reads: sentences in order, each from its last word."""
        places = torch.arange(self.first.shape[1], device=self.first.device)
        return torch.where(self.is_word, self.first + self.last - places, places)

    def within(self, places: Tensor) -> Tensor:
        """`places [B, S, K]`, with -1 for those outside the sentence."""
        return places.masked_fill((places < self.first[..., None]) | (places > self.last[..., None]), -1)

    def totals(self, values: Tensor) -> Tensor:
        """`[B, K, S]`: at each place, the sum of `values` over its sentence's words."""
        return values @ self.fellows.mT.to(values.dtype)


def find_sentences(words: Tensor, mark: int) -> Sentences:
    """`words [B, S]` are padded with zeros, and `mark` is the number of `SENTENCE_END`."""
    places = torch.arange(words.shape[1], device=words.device)
    length = (words > 0).sum(1, keepdim=True)
    is_mark = (words == mark) & (places < length - 1)  # a final one ends nothing
    is_word = (words > 0) & ~is_mark
    first = (F.pad(is_mark[:, :-1], (1, 0)) * places).cummax(1).values
    ends = torch.where(is_mark, places, length)
    last = ends.flip(1).cummin(1).values.flip(1) - 1
    fellows = (first[:, :, None] == first[:, None]) & is_word[:, None]
    return Sentences(is_mark, is_word, fellows[:, 0], fellows[:, -1], first, last, fellows)
