"""How a run trains."""

import math
import os
from collections.abc import Collection, Sequence
from typing import Annotated, Any, Literal, TypeVar

import msgspec
import numpy as np

from .errors import InputError, choices

Positive = Annotated[int, msgspec.Meta(ge=1, le=2**53)]
Natural = Annotated[int, msgspec.Meta(ge=0, le=2**53)]
Amount = Annotated[float, msgspec.Meta(ge=0)]
Probability = Annotated[float, msgspec.Meta(ge=0, lt=1)]
Width = Annotated[int, msgspec.Meta(ge=1, le=4096)]
Count = Annotated[int, msgspec.Meta(ge=1, le=256)]
Config = TypeVar("Config", bound=msgspec.Struct)
_GRAPH_PADDING = 8  # the default `pad_to` under CUDA graphs


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What all models' runs share. The manual's page on training explains each setting."""

    steps: Positive | None = None  # None takes `epochs`
    epochs: Positive = 25
    minutes: Annotated[float, msgspec.Meta(gt=0)] | None = None
    seed: Annotated[int, msgspec.Meta(ge=0, le=2**62)] = 0
    batch_size: Positive = 128  # of a step, over all processes
    accumulate: Positive = 1  # each process takes its share of a batch in this many parts
    precision: Literal["float32", "bfloat16", "float16"] = "float32"
    optimizer: Literal["adamw", "muon"] = "adamw"  # Muon leaves all but the hidden matrices to AdamW
    learning_rate: Amount = 0.01
    warmup_steps: Natural = 100
    decay_share: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.4  # the rate falls to zero over it
    halve_every: Natural = 0  # epochs between halvings of the rate, if any
    beta2: Probability = 0.98
    weight_decay: Amount = 0.01
    gradient_clip: Annotated[float, msgspec.Meta(gt=0)] = 1.0
    curriculum_steps: Natural = 0  # these see short questions first; at most half of the run
    checkpoint_every: Positive | None = 1000  # None is once an epoch
    keep: Literal["last", "best"] = "last"  # which checkpoint's weights, judged on val
    workers: Annotated[int, msgspec.Meta(ge=0, le=256)] = 0  # processes that load batches
    split: str = "train"
    groups: tuple[str, ...] = ()  # train on these kinds of question only
    fraction: Annotated[float, msgspec.Meta(gt=0, le=1)] = 1.0  # of the training scenes, videos or images
    pad_to: Count = 1  # a batch's lengths are rounded up to a multiple, so that few shapes occur
    val_split: str = ""  # by default, the one that belongs with `split`
    freeze: tuple[str, ...] = ()  # parts of the model that do not learn
    compile: bool = False  # the model, with torch.compile
    cuda_graphs: bool = False  # replay whole steps
    log_every: Positive = 50  # steps between readings of the loss, each of which waits for the GPU


# Plain Adam, halved every ten epochs, as throughout the thesis.
THESIS_SCHEDULE: dict[str, Any] = {
    "learning_rate": 1e-4,
    "warmup_steps": 0,
    "decay_share": 0,
    "halve_every": 10,
    "beta2": 0.999,
    "weight_decay": 0,
    "checkpoint_every": None,
    "keep": "best",
}


def with_overrides(overrides: dict[str, Any], model: Config, settings: Settings) -> tuple[Config, Settings]:
    """Values may be text, as from the command line, where a list is separated by commas."""
    of_model = msgspec.structs.asdict(model)
    of_training = msgspec.structs.asdict(settings)
    for name, value in overrides.items():
        owner = of_model if name in of_model else of_training
        if name not in owner:
            raise InputError(f"there is no setting {name!r}; {choices(name, [*of_model, *of_training])}")
        owner[name] = _plain(value, is_list=isinstance(owner[name], tuple))
    if "epochs" in overrides and "steps" not in overrides:
        of_training["steps"] = None  # or the preset's steps would overrule them
    chosen = checked(of_training, Settings)
    if chosen.cuda_graphs and not settings.cuda_graphs and "pad_to" not in overrides:
        chosen = msgspec.structs.replace(chosen, pad_to=_GRAPH_PADDING)
    return checked(of_model, type(model)), chosen


def _plain(value: Any, is_list: bool) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.generic):
        return value.item()
    if is_list and isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return value


def checked(values: dict[str, Any], layout: type[Config]) -> Config:
    """Reads numbers from text, and refuses what is out of range or could not be stored."""
    try:
        converted = msgspec.convert(values, layout, strict=False)
        msgspec.json.encode(converted)  # as the run will store it
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InputError(f"bad setting: {error}") from error
    for name, value in msgspec.structs.asdict(converted).items():
        if isinstance(value, float) and not math.isfinite(value):
            raise InputError(f"bad setting: {name} must be finite, not {value}")
    return converted


def refuse_settings(model: str, lacking: Collection[str], offered: Sequence[str]) -> None:
    """A setting that a model would ignore must not pass for one that changed it."""
    if lacking:
        raise InputError(f"{model} has no setting {min(lacking)!r}; {choices(min(lacking), offered)}")
