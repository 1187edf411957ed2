"""The model's settings, and the presets of each dataset and form."""

from typing import Annotated, Any, Literal

import msgspec

Width = Annotated[int, msgspec.Meta(ge=1, le=4096)]
Count = Annotated[int, msgspec.Meta(ge=1, le=16)]
Weight = Annotated[float, msgspec.Meta(ge=0)]
Head = Literal["query", "exist", "count", "compare", "verify", "point", "choice", "learned"]
Form = Literal["slots", "steps", "hops", "paper"]


class SoftPathConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The settings of a soft-path model. Each dataset and `form` has a preset of them."""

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
    slot_penalty: Weight = 0.05  # keeps words from committing early to a slot, or to an operation
    gate_penalty: Weight = 0.1
    # The share of training after which same-attribute edges and the exist head appear. Each answers
    # most comparisons with one path, and a model that finds this first may never learn the rest.
    shortcuts_from: Annotated[float, msgspec.Meta(ge=0, lt=1)] = 0.0
    # How a question becomes a path: `steps` takes a step for each word, `hops` finds the words of
    # each hop anywhere in the question, and `slots` and `paper` score edges with a hidden layer.
    form: Form = "slots"
    likeness: bool = True  # join the nodes that share an attribute's value
    move_cost: Weight = 0.03  # of each move that `steps` expects to make
    # The share of a word's neighbours that `steps` hides from it in training.
    word_dropout: Annotated[float, msgspec.Meta(ge=0, lt=1)] = 0.0
    # A CNN's features of each node's box and each pair's, `added` to the annotations or `alone`.
    image_features: Literal["none", "added", "alone"] = "none"
    everyday: Annotated[int, msgspec.Meta(ge=0, le=100)] = 0  # generated questions for each CLEVR scene
    question_only: bool = False  # the same as `reasoning=question`

    @property
    def follows_paths(self) -> bool:
        return self.reasoning == "paths" and not self.question_only


_OF_THE_TRAVELER = {"directions", "slots", "reading_order", "direction_dim", "hidden"}
_OF_THE_TRAVELER |= {"destinations", "activation"}
_OF_WORD_STEPS = {"move_cost", "word_dropout"}
UNUSED_SETTINGS: dict[str, set[str]] = {
    "slots": _OF_WORD_STEPS,
    "paper": _OF_WORD_STEPS,
    "hops": _OF_THE_TRAVELER | _OF_WORD_STEPS,
    "steps": _OF_THE_TRAVELER | {"guide", "paths", "length"},
}

Preset = tuple[dict[str, Any], dict[str, Any]]  # changes to the model's settings, and to the training's
_OPEN_WORLD = {"word_dim": 64, "guide_dim": 64, "direction_dim": 64, "hidden": 64, "length": 3}

# For `form=slots`.
PRESETS: dict[str, Preset] = {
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
    "table": (
        {"paths": 1, "length": 3, "heads": ("query", "exist", "count")},
        {"steps": 3000, "batch_size": 64},
    ),
}
USUAL_FORM = {"clevr": "steps", "table": "hops"}

_STEPS: Preset = (
    {
        "word_dim": 16,
        "guide_dim": 32,
        "paths": 2,
        "slot_penalty": 0.02,
        "gate_penalty": 0.1,
        "shortcuts_from": 0,
        "word_dropout": 0.1,
    },
    {"steps": 2000, "checkpoint_every": 2000, "warmup_steps": 50, "decay_share": 0.3, "weight_decay": 0},
)
_HOPS: Preset = (
    {"guide_dim": 32, "slot_penalty": 0.05, "gate_penalty": 0.05},
    {
        "steps": 2500,
        "curriculum_steps": 250,
        "warmup_steps": 50,
        "weight_decay": 0,
        "checkpoint_every": 500,
        "keep": "best",
    },
)
_PAPER: Preset = (
    {
        "guide": "conv",
        "guide_dim": 16,
        "directions": "question",
        "slots": "own",
        "reading_order": 0,
        "direction_dim": 64,
        "hidden": 128,
        "paths": 1,
        "length": 3,
        "likeness": False,
        "shortcuts_from": 0,
    },
    {"steps": 20000, "learning_rate": 0.004},
)
_PAPER_HEADS = {"cog": ("learned", "point"), "ai2d": ("choice",), "gqa": ("learned", "exist")}


def preset(dataset: str, form: str) -> Preset:
    model, training = PRESETS[dataset]
    model_changes, training_changes = {"steps": _STEPS, "hops": _HOPS, "paper": _PAPER}.get(form, ({}, {}))
    model = model | model_changes | {"form": form}
    if form == "paper":
        model["heads"] = _PAPER_HEADS.get(dataset, ("learned", "exist", "count"))
    if form == "steps" and dataset == "clevr":
        training = training | {"curriculum_steps": 900}
    return model, training | training_changes
