"""A text encoder: word vectors under a bidirectional LSTM."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from vrkernels.nn.lstm import Lstm

from ..core.errors import InputError
from ..core.tokens import Tokens


class Text(NamedTuple):
    """What a text encoder gives: a state for each word, and one for the sentence."""

    words: Tensor  # [..., S, dim]; padding holds no meaning
    summary: Tensor  # [..., dim]
    mask: Tensor  # [..., S]


def _reordered(sequences: Tensor, places: Tensor) -> Tensor:
    return sequences.flatten(0, 1).index_select(0, places).view(sequences.shape)


class BiLstm(nn.Module):
    """Two one-way LSTMs on padded text: faster than one on packed text, and no wait for the lengths."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.onward = Lstm(inputs, width, batch_first=True)
        self.backward = Lstm(inputs, width, batch_first=True)

    def forward(self, x: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
        """Each word's state, and the sentence's."""
        length = real.sum(1, keepdim=True)
        place = torch.arange(x.shape[1], device=x.device)
        first = torch.arange(x.shape[0], device=x.device)[:, None] * x.shape[1]
        # Each sentence is reversed within its own length, so that its padding stays at the end.
        mirror = (first + torch.where(real, length - 1 - place, place)).flatten()
        mirrored = _reordered(x, mirror)
        onward = self.onward(x)[0]
        backward = _reordered(self.backward(mirrored)[0], mirror)
        states = torch.cat([onward, backward], -1)
        return states, self.summarize(onward, backward, states, real)

    def summarize(self, onward: Tensor, backward: Tensor, states: Tensor, real: Tensor) -> Tensor:
        """The last state of each pass."""
        last = (real.sum(1) - 1)[:, None, None].expand(-1, 1, onward.shape[2])
        return torch.cat([onward.gather(1, last)[:, 0], backward[:, 0]], -1)


class LstmText(nn.Module):
    """The thesis's text encoder. `squash` puts a tanh on the word vectors, as HCRN's release does."""

    def __init__(self, words: int, word_dim: int, dim: int, dropout: float, squash: bool = False) -> None:
        super().__init__()
        if dim % 2:
            raise InputError(f"dim must be even, not {dim}")
        self.embedding = nn.Embedding(words, word_dim)
        self.lstm = BiLstm(word_dim, dim // 2)
        nn.init.uniform_(self.embedding.weight, -1, 1)
        self.prepare = nn.Sequential(nn.Dropout(dropout), nn.Tanh() if squash else nn.Identity())
        self.drop_summary = nn.Dropout(min(1.0, 1.2 * dropout))  # the authors' 0.18, beside their 0.15

    def forward(self, tokens: Tokens) -> Text:
        flat = tokens.grouped(-1)
        leading = tokens.lengths.shape
        states, summary = self.lstm(self.prepare(self.embedding(flat.ids)), flat.mask)
        return Text(
            states.unflatten(0, leading), self.drop_summary(summary).unflatten(0, leading), tokens.mask
        )

    @torch.no_grad()
    def start_from(self, words: Sequence[str], vectors: Mapping[str, np.ndarray]) -> None:
        """A word without a vector keeps its random one."""
        for row, word in zip(self.embedding.weight, words, strict=True):
            if word not in vectors:
                continue
            if vectors[word].shape != row.shape:
                width = vectors[word].size
                raise InputError(f"the word vectors have {width} numbers each; add --set word_dim={width}")
            row.copy_(torch.tensor(vectors[word]))
