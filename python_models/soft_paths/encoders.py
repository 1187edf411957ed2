"""The guide reads the question, and gives each step of each path a direction."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..layers.text import BiLstm
from .config import SoftPathConfig

_SLOT_HIDDEN = 64


class LstmEncoder(BiLstm):
    def summarize(self, onward: Tensor, backward: Tensor, states: Tensor, real: Tensor) -> Tensor:
        return ((real / real.sum(1, keepdim=True))[:, None].to(states.dtype) @ states)[:, 0]


class ConvEncoder(nn.Module):
    """The paper's guide: convolutions, averaged by self-attention. Dilation spans 31 words."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.widen = nn.Linear(inputs, 2 * width)
        self.layers = nn.ModuleList(
            nn.Conv1d(2 * width, 2 * width, 3, padding=gap, dilation=gap) for gap in (1, 2, 4, 8)
        )
        self.attention = nn.Linear(2 * width, 1, bias=False)

    def forward(self, x: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
        x = self.widen(x).mT
        for layer in self.layers:
            x = x + layer(x * real[:, None]).relu()
        states = F.layer_norm(x.mT, x.shape[1:2])
        weights = self.attention(states).masked_fill(~real[..., None], -torch.inf).softmax(1)
        return states, (weights.mT @ states)[:, 0]


def new_encoder(config: SoftPathConfig) -> nn.Module:
    """From word vectors and their mask, it gives each word's state and the question's."""
    return (LstmEncoder if config.guide == "lstm" else ConvEncoder)(config.word_dim, config.guide_dim)


class Guidance(NamedTuple):
    question: Tensor  # [B, 2 * guide_dim]
    directions: Tensor  # [B, paths, length, direction_dim]
    slots: Tensor | None  # [B, S, paths, length + 1], the last being "unused"
    penalty: Tensor  # the slots' cross-entropy to uniform


class QuestionEncoder(nn.Module):
    def __init__(self, config: SoftPathConfig, words: int) -> None:
        super().__init__()
        self.embedding = KnownWordEmbedding(words, config.word_dim, 1.0)
        self.encoder = new_encoder(config)

    def forward(self, words: Tensor) -> tuple[Tensor, Tensor]:
        """Each word's state, and the question's."""
        return self.encoder(self.embedding(words), words > 0)


class KnownWordEmbedding(nn.Embedding):
    """Padding and the unknown word start at zero, and training never meets the second."""

    def __init__(self, words: int, width: int, deviation: float) -> None:
        self.deviation = deviation
        super().__init__(words, width, padding_idx=0)

    def reset_parameters(self) -> None:
        super().reset_parameters()  # it draws numbers, and a seed should keep giving the same weights
        nn.init.normal_(self.weight, std=self.deviation)
        nn.init.zeros_(self.weight[:2])


class Guide(nn.Module):
    def __init__(self, config: SoftPathConfig, words: int) -> None:
        super().__init__()
        self.shape = (config.paths, config.length)
        width = 2 * config.guide_dim
        self.reader = QuestionEncoder(config, words)
        self.meanings = None
        if config.directions == "question":
            self.project = nn.Linear(width, config.paths * config.length * config.direction_dim)
            return
        # What a word means does not depend on its context; only the step that it serves does.
        self.meanings = KnownWordEmbedding(words, config.direction_dim, 0.5)
        self.from_word = nn.Linear(width, _SLOT_HIDDEN)
        self.from_question = nn.Linear(width, _SLOT_HIDDEN, bias=False)
        self.sharing = config.slots
        self.reading_order = config.reading_order
        choosers = config.paths + (config.slots == "shared")
        self.to_slots = nn.Linear(_SLOT_HIDDEN, choosers * (config.length + 1))

    def forward(self, words: Tensor) -> Guidance:
        states, question = self.reader(words)
        paths, length = self.shape
        if self.meanings is None:
            directions = self.project(question).unflatten(-1, (paths, length, -1))
            return Guidance(question, directions, None, question.new_zeros(()))
        hidden = (self.from_word(states) + self.from_question(question)[:, None]).relu()
        # With words on the last axis, the softmax over a handful of slots is vectorised.
        logits = self.to_slots(hidden).mT.unflatten(1, (-1, length + 1))
        real = words > 0
        if self.sharing == "shared":
            logits = logits[:, 1:] + logits[:, :1]
        elif self.sharing == "alike":
            logits = torch.cat([logits[:, :1, :length].expand(-1, paths, -1, -1), logits[:, :, length:]], 2)
        if self.reading_order:
            lateness = (real.cumsum(1) - 0.5) / real.sum(1, keepdim=True) - 0.5
            leaning = torch.linspace(self.reading_order, -self.reading_order, paths, device=words.device)
            logits = logits + F.pad(leaning[:, None, None] * lateness[:, None, None], (0, 0, length, 0))
        log_slots = logits.log_softmax(2)
        slots = log_slots.exp()
        directions = (slots.flatten(1, 2) @ self.meanings(words)).unflatten(1, (paths, length + 1))
        penalty = -((log_slots.mean((1, 2)) * real).sum(1) / real.sum(1)).mean()
        return Guidance(question, directions[:, :, :length], slots.movedim(-1, 1), penalty)
