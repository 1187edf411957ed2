"""Each dataset's settings for the image models, and which settings each backbone reads."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from ...core.errors import InputError
from ...core.family import Preset
from ...core.settings import THESIS_SCHEDULE
from ...data.folders import TABLE
from ...data.image import datasets
from ...data.image.parses import CLEVR_GRAMMAR
from ...data.image.region_files import has_region_files
from ...training import text_tasks
from ..config import Backbone, ImageConfig

_OF_LOGNET = {"form", "rank", "heads", "layers", "tied_layers", "tied_steps"}
_OF_LOGNET |= {"graph_memory", "graph_language", "binding", "binding_memory"}
_UNUSED = {"lognet": {"read"}, "mac": _OF_LOGNET, "updn": _OF_LOGNET | {"read", "hops"}}
_SMALL: dict[str, Any] = {"dim": 64, "word_dim": 32, "dropout": 0.0, "batch_norm": False}
_SMALL |= {"parser": CLEVR_GRAMMAR}
_BY_DATASET: dict[str, dict[str, Any]] = {
    "clevr": {"glove": "none", "parser": CLEVR_GRAMMAR},
    "vqa": {"least_uses": 9},
}
_QUICK = {"learning_rate": 0.003, "warmup_steps": 200}


def _for_dataset(dataset: str, folder: Path | None, given: Mapping[str, Any]) -> Preset:
    if folder is None:
        return Preset(dataset, _SMALL | {"hops": 2, "layers": 2}, _QUICK | {"steps": 3000})
    if dataset == TABLE:
        model = {"dim": 128, "dropout": 0.1, "batch_norm": False, "hops": 4, "layers": 2}
        return Preset(dataset, model, text_tasks.table_schedule(folder, given, "image"))
    if dataset == "clevr" and not has_region_files(folder):  # a scene's few features suit a narrow model
        # Muon, as LOGNet learns slowly under AdamW alone.
        training = _QUICK | {"optimizer": "muon", "steps": 14000, "curriculum_steps": 6000}
        return Preset(dataset, _SMALL | {"hops": 4, "layers": 2, "rank": 4}, training)
    training = {"batch_size": 64, "gradient_clip": 8, "halve_every": 10 if dataset == "vqa" else 0}
    return Preset(dataset, _BY_DATASET.get(dataset, {}), THESIS_SCHEDULE | training)


def preset(backbone: Backbone, folder: Path | None, given: Mapping[str, Any], earlier: Any) -> Preset:
    if given.get("backbone", backbone) != backbone:
        raise InputError(f"to train {given['backbone']}, name it as the model")
    found = _for_dataset(datasets.recognize(folder), folder, given)
    return found._replace(model=found.model | text_tasks.inherited(earlier) | {"backbone": backbone})


def check(config: ImageConfig, dataset: str, given: Collection[str]) -> None:
    text_tasks.refuse_unused(config.backbone, config, given, _UNUSED[config.backbone])
