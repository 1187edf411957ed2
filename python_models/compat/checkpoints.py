"""Opens a checkpoint of HCRN's or LOGNet's authors as one of our trained models."""

import argparse
import pickle
from collections import OrderedDict
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import msgspec
import torch

from ..data.image import datasets as image_datasets
from ..data.preprocessed import Vocabulary
from ..data.video import datasets as video_datasets
from ..errors import InputError
from ..image import task as image_task
from ..image.config import ImageConfig, ImageSchema
from ..training.run import RunConfig
from ..training.settings import Settings
from ..training.task import Trained
from ..video import task as video_task
from ..video.config import HcrnConfig, VideoSchema
from .hcrn import HCRNNetwork
from .lognet import LOGNet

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
        return {k.removeprefix("module."): v for k, v in saved["state_dict"].items()}, saved["model_kwargs"]
    except (
        pickle.UnpicklingError,
        RuntimeError,
        EOFError,
        KeyError,
        IndexError,
        TypeError,
        AttributeError,
    ) as error:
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


def _hcrn(state: dict[str, Any], arguments: dict[str, Any], data: Path) -> Trained:
    task = str(arguments["question_type"]).replace("none", "")
    (dataset, task), vocabulary = video_datasets.recognize(data, task), Vocabulary.find(data, task)
    network = HCRNNetwork(vocab=_tables(vocabulary), **{name: arguments[name] for name in _HCRN_ARGUMENTS})
    network.load_state_dict(state)
    config = msgspec.convert(network.model.config, HcrnConfig, from_attributes=True)
    schema = msgspec.convert(network.model.schema, VideoSchema, from_attributes=True)
    words = vocabulary.joint_words if schema.decoder == "choice" else vocabulary.words
    schema = msgspec.structs.replace(schema, words=words, answers=vocabulary.answers[: len(schema.answers)])
    saved = video_task.Saved(msgspec.structs.replace(config, task=task), schema, {})
    return _as_trained(video_task.Trained, "hcrn", dataset, saved, network.model)


def _lognet(state: dict[str, Any], data: Path) -> Trained:
    vocabulary, (dim, channels) = Vocabulary.find(data), state["input_unit.object_feat_proj.weight"].shape
    steps = sum("control_input_u" in key and key.endswith("weight") for key in state)
    network = LOGNet(_LOGNET_CONFIG, channels, steps, _tables(vocabulary), module_dim=dim)
    network.load_state_dict(state)
    config = msgspec.convert(network.model.config, ImageConfig, from_attributes=True)
    saved = image_task.Saved(config, ImageSchema(vocabulary.words, vocabulary.answers, channels), {})
    return _as_trained(image_task.Trained, "lognet", image_datasets.recognize(data), saved, network.model)


def _as_trained(kind: Any, name: str, dataset: str, saved: msgspec.Struct, model: torch.nn.Module) -> Trained:
    details = msgspec.to_builtins(saved)
    trained = kind(
        RunConfig(model=name, dataset=dataset, command="", settings=Settings(batch_size=32), details=details)
    )
    trained.model.load_state_dict(model.state_dict())
    return trained


def load(path: Path, data: Path | None) -> Trained:
    """The checkpoint lacks its vocabulary, so `data` must hold that."""
    state, arguments = _read(path)
    if data is None:
        raise InputError(f"{path} needs --data, the folder with its *_vocab.json")
    try:
        is_lognet = any(key.startswith("log_units.") for key in state)
        return _lognet(state, data) if is_lognet else _hcrn(state, arguments, data)
    except InputError:
        raise
    except (KeyError, RuntimeError, TypeError, ValueError) as error:
        detail = " ".join(str(error).split())[:400]
        raise InputError(
            f"{path} fits neither HCRN nor LOGNet with the vocabulary in {data}: {detail}"
        ) from error
