"""Other people's models, by their name on the Hugging Face Hub or from a folder."""

import logging
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import transformers

from ..core.errors import InputError

_NEVER_USED = ("pooler", "num_batches_tracked")


def _is_not_load_report(record: logging.LogRecord) -> bool:
    return "LOAD REPORT" not in record.getMessage()


@contextmanager
def _without_load_report() -> Iterator[None]:
    """The report lists every head that we leave out. What matters in it, `_check_weights` refuses."""
    logger = logging.getLogger("transformers.modeling_utils")
    had_bar = transformers.logging.is_progress_bar_enabled()
    logger.addFilter(_is_not_load_report)
    transformers.logging.disable_progress_bar()
    try:
        yield
    finally:
        logger.removeFilter(_is_not_load_report)
        if had_bar:
            transformers.logging.enable_progress_bar()


def _check_weights(name: str, model: Any, report: dict[str, Any], unused: Collection[str]) -> None:
    """transformers fills the gaps with random numbers, which would give features that look sound."""
    faults = {
        "missing": report["missing_keys"],
        "of the wrong shape": [key for key, *_ in report["mismatched_keys"]],
        "not finite": [key for key, weight in model.named_parameters() if not weight.isfinite().all()],
    }
    for fault, keys in faults.items():
        if needed := sorted(key for key in keys if {*_NEVER_USED, *unused}.isdisjoint(key.split("."))):
            raise InputError(
                f"{len(needed):,} weights of the pretrained model {name} are {fault}, such as {needed[0]}; "
                f"download it again, or name a whole {type(model).__name__}"
            )


def refuse_kinds(name: str, role: str, faults: Mapping[str, str]) -> None:
    """`faults` says what is wrong with each `model_type` that cannot serve in this role."""
    fault = None
    with suppress(OSError, ValueError):  # loading it will say what is wrong
        settings, _ = transformers.PreTrainedConfig.get_config_dict(name)
        kind = "timm_wrapper" if "pretrained_cfg" in settings else settings.get("model_type")
        fault = faults.get(str(kind))
    if fault:
        raise InputError(f"the {role} {name} is not supported: {fault}")


def from_pretrained(kind: Any, name: str, unused: Collection[str] = (), **options: Any) -> Any:
    """Never runs code that comes with the model. Only its parts named in `unused` may lack weights."""
    has_weights = kind.__name__.startswith("AutoModel") or issubclass(kind, transformers.PreTrainedModel)
    if has_weights:
        options |= {"output_loading_info": True, "ignore_mismatched_sizes": True}  # for `_check_weights`
        options |= {"use_kernels": False}  # or transformers may fetch kernels from the Hub, and run them
    try:
        with _without_load_report():
            loaded = kind.from_pretrained(name, trust_remote_code=False, **options)
    except MemoryError:
        raise
    except Exception as error:  # each format of weights, and the Hub's client, has errors of its own
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"cannot load the pretrained model {name}: {cause}") from error
    if not has_weights:
        return loaded
    model, report = loaded
    _check_weights(name, model, report, unused)
    return model
