"""How a run trains."""

from typing import Annotated, Any, TypeVar

import msgspec

from ..errors import InputError

Positive = Annotated[int, msgspec.Meta(ge=1)]
Natural = Annotated[int, msgspec.Meta(ge=0)]
Amount = Annotated[float, msgspec.Meta(ge=0)]
Config = TypeVar("Config", bound=msgspec.Struct)


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    steps: Positive = 1000
    minutes: Annotated[float, msgspec.Meta(gt=0)] | None = None
    seed: Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)] = 0
    batch_size: Positive = 128  # over all processes
    learning_rate: Amount = 0.01
    warmup_steps: Natural = 100
    decay_share: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.4  # the rate falls to zero over it
    weight_decay: Amount = 0.01
    gradient_clip: Annotated[float, msgspec.Meta(gt=0)] = 1.0
    curriculum_steps: Natural = 0  # these see short questions first
    checkpoint_every: Positive = 1000
    split: str = "train"
    groups: tuple[str, ...] = ()  # train on these kinds of question only


def with_overrides(overrides: dict[str, Any], model: Config, settings: Settings) -> tuple[Config, Settings]:
    """Values may be text, as from the command line, where a list is separated by commas."""
    fields = [msgspec.structs.asdict(model), msgspec.structs.asdict(settings)]
    for name, value in overrides.items():
        owner = next((found for found in fields if name in found), None)
        if owner is None:
            known = ", ".join(name for found in fields for name in found)
            raise InputError(f"there is no setting {name!r}; the settings are {known}")
        if isinstance(owner[name], tuple) and isinstance(value, str):
            value = [item.strip() for item in value.split(",") if item.strip()]
        owner[name] = value
    try:
        return (
            msgspec.convert(fields[0], type(model), strict=False),
            msgspec.convert(fields[1], Settings, strict=False),
        )
    except msgspec.ValidationError as error:
        raise InputError(f"bad setting: {error}") from error
