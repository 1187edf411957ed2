"""Each dataset's settings for the video models."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...core.family import Preset
from ...core.settings import THESIS_SCHEDULE
from ...data.folders import TABLE
from ...data.video import datasets
from ...training import text_tasks

_SMALL: dict[str, Any] = {"dim": 64, "word_dim": 32, "dropout": 0.0}
# Cross-entropy makes the probability of an option mean something, which the hinge loss does not.
_FOR_A_TABLE: dict[str, Any] = {"dim": 128, "dropout": 0.1, "choice_loss": "cross-entropy"}
_QUICK = {"batch_size": 64, "learning_rate": 0.003, "checkpoint_every": 500}
_TVQA = {"streams": ("visual", "subtitles"), "motion_at": (), "choice_loss": "cross-entropy"}
_TVQA_SUBTITLE_WORDS = 256  # as in the thesis


def general(folder: Path | None, given: Mapping[str, Any], earlier: Any) -> Preset:
    """What suits any video model. A benchmark gets the thesis's schedule."""
    dataset, task = datasets.recognize(folder, str(given.get("task", "")))
    model = text_tasks.inherited(earlier) | {"task": task}
    if folder is None:
        return Preset(dataset, _SMALL | model, _QUICK | {"steps": 5000})
    if dataset == TABLE:
        return Preset(dataset, _FOR_A_TABLE | model, text_tasks.table_schedule(folder, given, "video"))
    return Preset(dataset, model, THESIS_SCHEDULE | {"batch_size": 32})


def cliprn(folder: Path | None, given: Mapping[str, Any], earlier: Any) -> Preset:
    dataset, model, training = general(folder, given, earlier)
    if folder is None:
        return Preset(dataset, {"mac_steps": 2, "t": 10} | model, training)
    if dataset == TABLE:
        return Preset(dataset, {"mac_steps": 4} | model, training)
    rate = 5e-5 if model["task"] == "count" else 1e-4
    own = {"batch_size": 16, "learning_rate": rate, "halve_every": 0, "gradient_clip": 8}
    return Preset(dataset, model, training | own)


def hcrn(folder: Path | None, given: Mapping[str, Any], earlier: Any) -> Preset:
    dataset, model, training = general(folder, given, earlier)
    if folder is None:  # its questions need the order, which a mean over a subset forgets
        return Preset(dataset, {"motion_form": "sequential"} | model, training | {"steps": 6000})
    if dataset == TABLE:
        return Preset(dataset, model, training)
    if dataset == "tvqa":
        model = _TVQA | model | {"subtitle_words": _TVQA_SUBTITLE_WORDS}
    own = {"halve_every": 5 if model["task"] == "count" else 10, "gradient_clip": 12}
    return Preset(dataset, model, training | own)
