"""Brings the record of an older run up to today's format. Every such step is here.

It works on what `config.json` holds, as plain values, so that it needs no model's code.
"""

from collections.abc import Callable
from typing import Any

import msgspec

from ..core.errors import InputError
from ..data.graph import clevr
from .run import FORMAT_VERSION, RunConfig

_Values = dict[str, Any]

# Up to format 2, a soft-path run stored the settings of all forms. These are the ones that each never read.
_OF_THE_TRAVELER = {"directions", "slots", "reading_order", "direction_dim", "hidden"}
_OF_THE_TRAVELER |= {"destinations", "activation"}
_OF_WORD_STEPS = {"move_cost", "word_dropout"}
_NEVER_READ = {
    "steps": _OF_THE_TRAVELER | {"guide", "paths", "length"},
    "hops": _OF_THE_TRAVELER | _OF_WORD_STEPS | {"paths"},
}
_GQA_RELATIONS = 32
_TVQA_SUBTITLE_WORDS = 256


def _soft_path_settings(config: _Values, dataset: str) -> _Values:
    config = {"form": "slots"} | config  # format 1 had no other
    if config.get("reasoning") == "question":
        config |= {"reasoning": "paths", "question_only": True}
    is_baseline = config.get("question_only") or config.get("reasoning") == "nodes"
    if is_baseline and config["form"] == "steps" and config.get("guide") == "conv":  # which steps now lacks
        config |= {"form": "slots", "destinations": "sigmoid"}
    if dataset == "gqa":
        config["most_relations"] = _GQA_RELATIONS
    never_read = _NEVER_READ.get(str(config["form"]), _OF_WORD_STEPS)
    return {name: value for name, value in config.items() if name not in never_read}


def _settings(record: RunConfig) -> _Values:
    config = record.details["config"]
    if record.model == "soft-paths":
        return _soft_path_settings(config, record.dataset)
    if record.model == "cliprn-mac" and config.get("video") == "none":
        return config | {"video": "cliprn", "question_only": True}
    if record.model == "hcrn" and record.dataset == "tvqa":
        return config | {"subtitle_words": _TVQA_SUBTITLE_WORDS}
    return config


def _lacks_forms_of_questions(record: RunConfig) -> bool:
    """Older CLEVR runs did not record them. They apply only if all the things' values are CLEVR's own."""
    if (record.model, record.dataset) != ("soft-paths", "clevr"):
        return False
    attributes = record.details["schema"]["attributes"]
    values = {f"{name}={value}" for name, own in attributes.items() for value in own}
    is_like_clevr = bool(values) and values <= clevr.WORDS_FOR.keys()
    return is_like_clevr and not record.details.get("experience", {}).get("forms")


def migrated(record: RunConfig, clevr_forms: Callable[[], list[str]]) -> RunConfig:
    """`clevr_forms` gives the forms of question that CLEVR's templates make."""
    if record.format_version == FORMAT_VERSION:
        return record
    try:
        details = record.details | {"config": _settings(record)}
        if _lacks_forms_of_questions(record):
            details["experience"] = details.get("experience", {}) | {"followers": {}, "forms": clevr_forms()}
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(f"the run's configuration is damaged: {error!r}") from error
    return msgspec.structs.replace(record, format_version=FORMAT_VERSION, details=details)
