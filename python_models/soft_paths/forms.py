"""The table of forms, and the config that `form` chooses from it."""

import inspect
from abc import ABC
from collections.abc import Collection
from typing import Any

from ..core.errors import InputError, choices
from ..core.settings import checked, refuse_settings
from .config import PathConfig
from .hops.config import HopsConfig
from .hops.model import HopsModel
from .model import SoftPathModel
from .slots.config import SlotsConfig
from .slots.model import SlotsModel
from .steps.config import StepsConfig
from .steps.model import StepsModel

FORMS: dict[str, tuple[type[PathConfig], type[SoftPathModel]]] = {
    "slots": (SlotsConfig, SlotsModel),
    "paper": (SlotsConfig, SlotsModel),
    "steps": (StepsConfig, StepsModel),
    "hops": (HopsConfig, HopsModel),
}
_ALL_SETTINGS = {name for config, _ in FORMS.values() for name in config.__struct_fields__}
# The order in which settings may be given without their names.
_BY_POSITION = (
    *("reasoning", "guide", "directions", "slots", "reading_order", "word_dim", "guide_dim", "direction_dim"),
    *("hidden", "paths", "length", "destinations", "activation", "compass", "heads", "slot_penalty"),
    *("gate_penalty", "shortcuts_from", "form", "likeness", "move_cost", "word_dropout", "image_features"),
    *("everyday", "question_only", "most_relations", "deepens", "switches", "sums", "definite"),
)


def config_of(form: object) -> type[PathConfig]:
    if str(form) not in FORMS:
        raise InputError(f"there is no form {form!r}; {choices(str(form), list(FORMS))}")
    return FORMS[str(form)][0]


def refuse_other_forms_settings(form: object, given: Collection[str]) -> None:
    own = config_of(form).__struct_fields__
    refuse_settings(f"form={form}", _ALL_SETTINGS.intersection(given).difference(own), own)


class SoftPathConfig(ABC):  # noqa: B024
    """Makes the config of a `form`: `slots` (the default), `paper`, `steps` or `hops`.

    A setting that only another form has is an `InputError`, unless it has the value that is fixed in this
    one, as `paths=1` is in `hops`.
    """

    __signature__ = inspect.Signature(
        [
            inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=...)
            for name in _BY_POSITION
        ]
    )

    def __new__(cls, *by_position: Any, **by_name: Any) -> Any:
        given = cls.__signature__.bind(*by_position, **by_name).arguments
        form = given.get("form", "slots")
        config = config_of(form)
        fixed = {name: getattr(config, name, ...) for name in given if name not in config.__struct_fields__}
        settings = {name: value for name, value in given.items() if fixed.get(name, ...) != value}
        refuse_other_forms_settings(form, settings)
        return checked(settings, config)


SoftPathConfig.register(PathConfig)  # so that `isinstance` holds for what it makes
