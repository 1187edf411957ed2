"""What an image model and its loss are called with."""

from typing import NamedTuple

from torch import Tensor

from ..core.tokens import Tokens
from .tree_lstm import Forest


class ImageBatch(NamedTuple):
    """All that a model sees."""

    question: Tokens  # [B]
    features: Tensor  # [B, N, channels]
    boxes: Tensor  # [B, N, 7]
    mask: Tensor | None = None  # [B, N]
    forest: Forest | None = None
    options: Tokens | None = None  # [B, options]
    option_mask: Tensor | None = None  # [B, options]: False beyond a question's own options


class ImageTargets(NamedTuple):
    """What the loss compares a model's output with. Only GAP has priors."""

    answers: Tensor  # [B] options or classes (-1 for one that the model lacks), or VQA's [B, answers] scores
    word_prior: Tensor | None = None  # [B, S]
    object_prior: Tensor | None = None  # [B, N]
