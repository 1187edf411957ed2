"""The guide reads the question, and gives each step of each path a direction."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..encoders import KnownWordEmbedding, QuestionEncoder
from .config import SlotsConfig

_SLOT_HIDDEN = 64


class Guidance(NamedTuple):
    question: Tensor  # [B, question_dim]
    directions: Tensor  # [B, paths, length, direction_dim]
    slots: Tensor | None  # [B, S, paths, length + 1], the last being "unused"
    penalty: Tensor  # the slots' cross-entropy to uniform


class Guide(nn.Module):
    def __init__(self, config: SlotsConfig, words: int) -> None:
        super().__init__()
        self.shape = (config.paths, config.length)
        self.reader = QuestionEncoder(config, words)
        width = self.reader.question_dim
        self.meanings = None
        if config.directions == "question":
            self.project = nn.Linear(width, config.paths * config.length * config.direction_dim)
            return
        # What a word means does not depend on its context; only the step that it serves does.
        self.meanings = KnownWordEmbedding(words, config.direction_dim, 0.5)
        self.from_word = nn.Linear(2 * config.guide_dim, _SLOT_HIDDEN)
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
