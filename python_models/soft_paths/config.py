"""The model's settings, and each dataset's preset."""

from typing import Annotated, Any, Literal

import msgspec

Width = Annotated[int, msgspec.Meta(ge=1, le=4096)]
Count = Annotated[int, msgspec.Meta(ge=1, le=16)]
Weight = Annotated[float, msgspec.Meta(ge=0)]
Head = Literal["query", "exist", "count", "compare", "verify", "point", "choice", "learned"]


class SoftPathConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    # `question` and `nodes` are the paper's question-only and question-plus-nodes baselines.
    reasoning: Literal["paths", "question", "nodes"] = "paths"
    guide: Literal["lstm", "conv"] = "lstm"
    # Each word chooses a step (`slots`), or the whole question is projected as in the paper.
    directions: Literal["slots", "question"] = "slots"
    # Paths choose a word's step on their own, on top of a `shared` choice, or all `alike`, where each
    # decides only whether to use the word. What one path learns of word order then helps the rest.
    slots: Literal["own", "shared", "alike"] = "own"
    # How much the first path starts out preferring early words, and the last path late ones.
    # Otherwise nothing tells two paths apart, and they may never divide a comparison between them.
    reading_order: Weight = 0.0
    word_dim: Width = 32
    guide_dim: Width = 48  # each way
    direction_dim: Width = 32
    hidden: Width = 32
    paths: Count = 2
    length: Count = 4  # T: nodes on a path
    # Sigmoid destinations are a set; softmax ones are a single node, or none.
    destinations: Literal["sigmoid", "softmax"] = "sigmoid"
    activation: Literal["relu", "tanh"] = "relu"
    compass: bool = False  # add left, right, above and below edges from the nodes' positions
    heads: tuple[Head, ...] = ("query", "exist", "count", "compare")
    slot_penalty: Weight = 0.05
    gate_penalty: Weight = 0.1
    # The share of training after which same-attribute edges and the exist head appear. Each answers
    # most comparisons with one path, and a model that finds this first may never learn the rest.
    shortcuts_from: Annotated[float, msgspec.Meta(ge=0, lt=1)] = 0.0


_OPEN_WORLD = {"word_dim": 64, "guide_dim": 64, "direction_dim": 64, "hidden": 64, "length": 3}

# For each dataset: changes to the model's settings, and to the training's.
PRESETS: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "shapes": ({"paths": 1, "length": 2, "heads": ("query", "exist", "count")}, {"steps": 2500}),
    "clevr": (
        {"slots": "alike", "reading_order": 6, "shortcuts_from": 0.55, "gate_penalty": 0.2},
        {"steps": 7000, "curriculum_steps": 1000},
    ),
    "cog": (
        {
            "paths": 6,
            "length": 2,
            "direction_dim": 64,
            "hidden": 64,
            "destinations": "softmax",
            "compass": True,
            "slots": "shared",
            "heads": ("query", "verify", "point"),
        },
        {"steps": 20000, "curriculum_steps": 1500},
    ),
    "gqa": (
        {**_OPEN_WORLD, "heads": ("query", "exist", "learned")},
        {"steps": 100000, "batch_size": 64, "learning_rate": 0.003},
    ),
    "ai2d": (
        {**_OPEN_WORLD, "paths": 1, "guide": "conv", "compass": True, "heads": ("choice",)},
        {"steps": 3000, "batch_size": 32, "learning_rate": 0.003},
    ),
}
