"""The settings of each dataset and form."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import msgspec

from ...core.errors import InputError
from ...core.family import Preset
from ...data.folders import TABLE
from ...data.graph import datasets
from ..config import PathConfig
from ..forms import config_of, refuse_other_forms_settings

_Changes = tuple[dict[str, Any], dict[str, Any]]  # to the model's settings, and to the training's

_OPEN_WORLD = {"word_dim": 64, "guide_dim": 64, "direction_dim": 64, "hidden": 64, "length": 3}
# For `form=slots`. Another form takes the settings that it has too, and then its own changes.
PRESETS: dict[str, _Changes] = {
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
        {**_OPEN_WORLD, "heads": ("query", "exist", "learned"), "most_relations": 32},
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
_USUAL_FORM = {"clevr": "steps", "table": "hops"}
_STEPS: _Changes = (
    {
        "word_dim": 16,
        "guide_dim": 32,
        "slot_penalty": 0.02,
        "gate_penalty": 0.1,
        "shortcuts_from": 0,
        "word_dropout": 0.1,
    },
    {"steps": 2000, "checkpoint_every": 2000, "warmup_steps": 50, "decay_share": 0.3, "weight_decay": 0},
)
_HOPS: _Changes = (
    {"guide_dim": 32, "slot_penalty": 0.05, "gate_penalty": 0.05, "definite": True, "move_cost": 0.05},
    {
        "steps": 2500,
        "curriculum_steps": 250,
        "warmup_steps": 50,
        "weight_decay": 0,
        "checkpoint_every": 500,
        "keep": "best",
    },
)
_PAPER: _Changes = (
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
# What the paper leaves open, as it was chosen on CLEVR.
_PAPER_ON_CLEVR: _Changes = (
    {"guide": "averages", "switches": True, "sums": True, "gate_penalty": 0.1},
    {"curriculum_steps": 2000, "learning_rate": 0.003, "weight_decay": 0},
)
_PAPER_HEADS = {"cog": ("learned", "point"), "ai2d": ("choice",), "gqa": ("learned", "exist")}
# Studies and baselines that these settings make are about the dataset's own questions.
_CHOSEN_QUESTIONS = {"groups", "question_only", "reasoning"}


def _for_form(dataset: str, form: str) -> _Changes:
    model, training = PRESETS[dataset]
    model_changes, training_changes = {"steps": _STEPS, "hops": _HOPS, "paper": _PAPER}.get(form, ({}, {}))
    model = {name: value for name, value in model.items() if name in config_of(form).__struct_fields__}
    model |= model_changes | {"form": form}
    if form == "paper":
        model["heads"] = _PAPER_HEADS.get(dataset, ("learned", "exist", "count"))
    if form == "paper" and dataset == "clevr":
        model |= _PAPER_ON_CLEVR[0]
        training_changes = training_changes | _PAPER_ON_CLEVR[1]
    if form == "steps" and dataset == "clevr":
        training = training | {"curriculum_steps": 900}
    return model, training | training_changes


def _inherited(earlier: PathConfig, form: str) -> dict[str, Any]:
    """A model of another form, such as CLEVR's for one's own graphs, hands on only what its words mean."""
    if form != earlier.form:
        return {"word_dim": earlier.word_dim}
    settings = msgspec.structs.asdict(earlier) | {"shortcuts_from": 0, "everyday": 0}
    del settings["most_relations"]  # which belongs to the data
    return settings


def preset(folder: Path | None, given: Mapping[str, Any], earlier: PathConfig | None) -> Preset:
    dataset = datasets.recognize(folder)
    usual = earlier.form if earlier and dataset != TABLE else _USUAL_FORM.get(dataset, "slots")
    form = str(given.get("form", usual))
    refuse_other_forms_settings(form, given)
    model, training = _for_form(dataset, form)
    if dataset == "clevr" and form == "steps" and not given.keys() & _CHOSEN_QUESTIONS:
        model["everyday"] = 2  # CLEVR never asks "Is the cube red?"
    model |= _inherited(earlier, form) if earlier else {}
    if form == "hops":
        model["deepens"] = "length" not in given and not (earlier and earlier.form == form)
    return Preset(dataset, model, training)


def check(config: PathConfig, dataset: str, given: Collection[str]) -> None:
    if config.everyday and dataset != "clevr":
        raise InputError(f"everyday questions are generated for CLEVR's scenes, not for {dataset}")
    if config.most_relations != "all" and dataset == TABLE:
        raise InputError("the relations of your own graphs are never merged; leave most_relations out")
    if dataset == "ai2d" and "choice" not in config.heads:
        raise InputError("AI2D needs heads=choice")
    if dataset != "ai2d" and "choice" in config.heads:
        other = "a table's options need no head" if dataset == TABLE else f"{dataset} has no options"
        raise InputError(f"heads=choice is for AI2D; {other}")
