"""The arguments that several commands share."""

import argparse
import inspect
from pathlib import Path
from typing import Any

import msgspec

from ..api.interface import train
from ..api.predictor import Context
from ..core.errors import InputError
from ..data.io.text import read_text


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="a run's folder, a shipped model's name, or an authors' checkpoint")
    add("--model", type=Path, metavar="FILE", help="the .py file, if the run is of a model of your own")


def add_context_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_run_arguments(parser)
    add(
        "--scene",
        "--graph",
        type=Path,
        metavar="FILE",
        help="a graph, a scene, or a dataset's file of scenes",
    )
    add("--index", metavar="ID", help="which scene of the file (default: the first)")
    add("--frame", type=int, metavar="N", help="COG's current frame, from 0 (default: the last)")
    add("--image", type=Path, metavar="FILE", help="or with --data, its id in the feature files")
    add("--video", type=Path, metavar="FILE", help="or with --data, its id in the feature files")
    add("--data", type=Path, metavar="DIR", help="with feature files, and an authors' *_vocab.json")
    add("--subtitles", type=Path, metavar="FILE", help="the video's, in SubRip's format")
    add("--motion", metavar="MODULE:FUNCTION", help="your own motion backbone, if `extract` used one")
    add("--parse", metavar="TREE", help="the question in Penn brackets, for GAP without a parser")
    add("--options", nargs="+", metavar="TEXT", help="for multiple choice")
    add("--allow-unknown", action="store_true", help="guess, with a warning, rather than refuse")
    add("--json", action="store_true", help="print one JSON object")


def context_of(options: argparse.Namespace) -> Any:
    return {name: getattr(options, name) for name in Context.__annotations__}


def add_settings_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--config", type=Path, metavar="FILE", help="settings in TOML, as NAME = VALUE")
    add("--set", action="extend", nargs="+", default=[], metavar="NAME=VALUE", help="change any setting")


def read_settings(options: argparse.Namespace) -> dict[str, Any]:
    """The file's, and over them those of `--set`."""
    text = read_text(options.config) if options.config else ""
    try:
        found = msgspec.toml.decode(text)
    except (msgspec.DecodeError, RecursionError, ValueError) as error:
        raise InputError(f"{options.config} is not a TOML file of settings: {error}") from error
    for pair in options.set:
        if "=" not in pair:
            raise InputError(f"--set takes NAME=VALUE, not {pair!r}")
    found |= dict(pair.split("=", 1) for pair in options.set)
    if arguments := found.keys() & inspect.signature(train).parameters.keys():
        raise InputError(f"there is no setting {min(arguments)!r}; see `vrzoo train --help`")
    return found
