"""The settings of `form=steps`."""

from typing import Literal

from ...core.settings import Amount, Probability
from ..config import PathConfig


class StepsConfig(PathConfig, frozen=True, kw_only=True):
    paths = 2  # the current set, and the held one

    form: Literal["steps"] = "steps"
    move_cost: Amount = 0.03  # of each move that the model expects to make
    word_dropout: Probability = 0.0  # the share of a word's neighbours that training hides from it
