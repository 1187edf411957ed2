"""The settings of `form=slots` and `form=paper`."""

from typing import Literal

from ...core.settings import Amount, Width
from ..config import Encoder, Few, PathConfig


class SlotsConfig(PathConfig, frozen=True, kw_only=True):
    """Under `slots` all steps share the traveler's weights, and under `paper` each has its own."""

    form: Literal["slots", "paper"] = "slots"
    # `conv` averages the words once. `averages` has several self-attentions, and knows each word's position.
    guide: Encoder | Literal["averages"] = "lstm"
    paths: Few = 2
    length: Few = 4  # T: nodes on a path
    # Each word chooses a step (`slots`), or the whole question is projected as in the paper.
    directions: Literal["slots", "question"] = "slots"
    # Paths choose a word's step on their own, on top of a `shared` choice, or all `alike`, where each
    # decides only whether to use the word. What one path learns of word order then helps the rest.
    slots: Literal["own", "shared", "alike"] = "own"
    # How much the first path starts out preferring early words, and the last path late ones.
    # Otherwise nothing tells two paths apart, and they may never divide a comparison between them.
    reading_order: Amount = 0.0
    direction_dim: Width = 32
    hidden: Width = 32
    # Sigmoid destinations are a set; softmax ones are a single node, or none.
    destinations: Literal["sigmoid", "softmax"] = "sigmoid"
    activation: Literal["relu", "tanh"] = "relu"
    # The paper's hidden layers start out matching features with the question: see `switches.py`.
    switches: bool = False
    sums: bool = False  # the paper's answer layer also reads the sum over sigmoid destinations

    def __post_init__(self) -> None:
        if self.form != "paper" and (self.switches or self.sums):
            raise ValueError("switches and sums need form=paper")
