"""The encoders of a question, which the forms and the baselines share."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..layers.text import BiLstm
from .averages import AVERAGES, AveragesEncoder
from .config import PathConfig


class LstmEncoder(BiLstm):
    def summarize(self, onward: Tensor, backward: Tensor, states: Tensor, real: Tensor) -> Tensor:
        return ((real / real.sum(1, keepdim=True))[:, None].to(states.dtype) @ states)[:, 0]


class ConvEncoder(nn.Module):
    """Convolutions, averaged by one self-attention. Dilation spans 31 words."""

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


def new_encoder(config: Any) -> nn.Module:
    """From word vectors and their mask, it gives each word's state and the question's."""
    encoder = {"lstm": LstmEncoder, "conv": ConvEncoder, "averages": AveragesEncoder}[config.guide]
    return encoder(config.word_dim, config.guide_dim)


class QuestionEncoder(nn.Module):
    def __init__(self, config: PathConfig, words: int) -> None:
        super().__init__()
        self.embedding = KnownWordEmbedding(words, config.word_dim, 1.0)
        self.encoder = new_encoder(config)
        self.question_dim = 2 * config.guide_dim * (AVERAGES if config.guide == "averages" else 1)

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
