"""Opens a checkpoint of HCRN's or LOGNet's authors as one of our trained models."""

import argparse
from collections import OrderedDict
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import msgspec
import torch

from ..compat.hcrn import HCRNNetwork
from ..compat.lognet import LOGNet
from ..core.errors import InputError
from ..core.family import Family, Trained
from ..core.settings import Settings
from ..data.folders import recognize
from ..data.io.files import find_files
from ..data.io.question_tables import Kind
from ..data.preprocessed import Vocabulary, narrowed
from ..image.config import ImageConfig, ImageSchema
from ..image.task import splits as image_splits
from ..image.task.family import LOGNET
from ..video.config import HcrnConfig, VideoSchema
from ..video.task import splits as video_splits
from ..video.task.family import HCRN

_VOCABULARY_FILES = r".*vocab.*\.json"
_HCRN_ARGUMENTS = (
    *("vision_dim", "module_dim", "word_dim", "k_max_frame_level", "k_max_clip_level"),
    *("spl_resolution", "question_type"),
)
# The release's configuration is saved with the weights; these hold its values, and run nothing.
_CONTAINERS: list[Any] = [(OrderedDict, "easydict.EasyDict"), argparse.Namespace, SimpleNamespace]
_LOGNET_CONFIG = SimpleNamespace(
    train=SimpleNamespace(control_input_unshared=True, weight_init="xavier_uniform")
)


def _read(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    try:
        with torch.serialization.safe_globals(_CONTAINERS):
            saved = torch.load(path, map_location="cpu", weights_only=True)
        # `DataParallel` puts that prefix before each key.
        state = {key.removeprefix("module."): weight for key, weight in saved["state_dict"].items()}
        return state, saved["model_kwargs"]
    except MemoryError:
        raise
    except Exception as error:  # a file of another kind can raise nearly anything
        raise InputError(
            f"{path} is not an authors' checkpoint of plain tensors, with state_dict and model_kwargs; "
            "for one of our runs, name its folder"
        ) from error


def _tables(vocabulary: Vocabulary) -> dict[str, list[str]]:
    lists = {
        "question": vocabulary.words,
        "answer": vocabulary.answers,
        "question_answer": vocabulary.joint_words,
    }
    return {f"{name}_token_to_idx": tokens for name, tokens in lists.items()}


def _vocabulary(checkpoint: Path, data: Path | None, task: str = "") -> Vocabulary:
    if data and data.is_file():
        return Vocabulary(data)
    if data and find_files(data, _VOCABULARY_FILES):
        return Vocabulary.find(data, task)
    beside = narrowed(find_files(checkpoint.parent, _VOCABULARY_FILES, depth=0), task)
    if len(beside) != 1:
        raise InputError(
            f"{checkpoint} needs its one *_vocab.json, beside it or in the folder that --data names"
        )
    return Vocabulary(beside[0])


def _dataset(data: Path | None, kind: Kind) -> str:
    """Empty where there are no questions to tell it by. The checkpoint does not say."""
    with suppress(InputError):
        return recognize(data, kind) if data else ""
    return ""


def _hcrn(state: dict[str, Any], arguments: dict[str, Any], path: Path, data: Path | None) -> Trained:
    task = str(arguments["question_type"]).replace("none", "")
    vocabulary = _vocabulary(path, data, task)
    network = HCRNNetwork(vocab=_tables(vocabulary), **{name: arguments[name] for name in _HCRN_ARGUMENTS})
    network.load_state_dict(state)
    config = msgspec.convert(network.model.config, HcrnConfig, from_attributes=True)
    schema = msgspec.convert(network.model.schema, VideoSchema, from_attributes=True)
    words = vocabulary.joint_words if schema.decoder == "choice" else vocabulary.words
    schema = msgspec.structs.replace(schema, words=words, answers=vocabulary.answers[: len(schema.answers)])
    saved = video_splits.Saved(msgspec.structs.replace(config, task=task), schema, {})
    return _as_trained(HCRN, _dataset(data, "video"), saved, network.model)


def _lognet(state: dict[str, Any], path: Path, data: Path | None) -> Trained:
    vocabulary = _vocabulary(path, data)
    dim, channels = state["input_unit.object_feat_proj.weight"].shape
    steps = sum("control_input_u" in key and key.endswith("weight") for key in state)
    network = LOGNet(_LOGNET_CONFIG, channels, steps, _tables(vocabulary), module_dim=dim)
    network.load_state_dict(state)
    config = msgspec.convert(network.model.config, ImageConfig, from_attributes=True)
    saved = image_splits.Saved(config, ImageSchema(vocabulary.words, vocabulary.answers, channels), {})
    return _as_trained(LOGNET, _dataset(data, "image"), saved, network.model)


def _as_trained(family: Family, dataset: str, saved: msgspec.Struct, model: torch.nn.Module) -> Trained:
    trained = Trained(family, dataset, saved, family.model(saved), Settings(batch_size=32))
    trained.model.load_state_dict(model.state_dict())
    return trained


def load(path: Path, data: Path | None) -> Trained:
    """The checkpoint lacks its vocabulary. `data` is that file or holds it, or else it is beside `path`."""
    state, arguments = _read(path)
    try:
        is_lognet = any(key.startswith("log_units.") for key in state)
        return _lognet(state, path, data) if is_lognet else _hcrn(state, arguments, path, data)
    except InputError:
        raise
    except (KeyError, RuntimeError, TypeError, ValueError) as error:
        detail = " ".join(str(error).split())[:400]
        raise InputError(
            f"{path} fits neither HCRN nor LOGNet with the vocabulary in {data or path.parent}: {detail}"
        ) from error
