"""Stores what `vrkernels tune` measured on a device, and reads it back for `auto`.

A profile is one JSON file for each kind of device:

    format_version   1
    made_with        the versions and kernels that were measured; any change outdates it
    timings          operator -> dtype -> a list of `Timing`
    tiles            kernel -> target -> settings, laid over `ops/gpu/tiles.json`
    checksum         of all the above
"""

import functools
import importlib.metadata
import json
import platform
import re
import warnings
import zlib
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import torch

from . import _native
from ._files import cache_folder, write_json

FORMAT_VERSION = 1
WRONG = "is WRONG"  # begins the problem of a backend that failed the accuracy check
Tiles = dict[str, dict[str, dict[str, int]]]


class _Placed(TypedDict, total=False):
    other_sizes: dict[str, int]  # by name; absent from the first release's files


class Timing(_Placed):
    """One call of an operator, on every backend."""

    shape: str
    items: int  # `items`, `width` and `other_sizes` place it among other calls; see `backends.shipped.SIZES`
    width: int
    ms: dict[str, float]  # forward plus backward, of each backend that was right
    problems: dict[str, str]  # of each other backend
    backend: str  # the one that `auto` takes


class Profile(NamedTuple):
    timings: dict[str, dict[str, list[Timing]]]
    tiles: Tiles


class ProfileWarning(UserWarning):
    """A stored profile is ignored."""


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def triton_version() -> str | None:
    installed = next(iter(importlib.metadata.distributions(name="triton")), None)
    return installed.version if installed else None


def path_of(device: torch.device) -> Path:
    name = re.sub(r"\W+", "-", device_name(device).lower()).strip("-")
    return cache_folder() / f"profile-{name}.json"


def _made_with(device: torch.device) -> dict[str, Any]:
    sources = sorted(Path(__file__).with_name("ops").rglob("*.py"))
    extensions = [Path(str(module.__file__)) for module in (_native.cpu, _native.cuda) if module]
    kernels = zlib.crc32(b"".join(path.read_bytes() for path in sources + extensions))
    versions = {"torch": str(torch.__version__), "vrkernels build": f"{kernels:08x}"}
    if device.type == "cuda":
        return versions | {"triton": triton_version()}
    return versions | {"instruction set": _native.instruction_set()}


def _checksum(content: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())


def _read(path: Path, device: torch.device) -> Profile:
    """Raises `ValueError` with the reason why the file cannot be used."""
    try:
        content = json.loads(path.read_bytes())
        version = content["format_version"]
        is_whole = content.pop("checksum", None) == _checksum(content)
    except (ValueError, TypeError, KeyError, RecursionError):
        raise ValueError("it is damaged") from None
    if version != FORMAT_VERSION:
        raise ValueError(f"its format is {version!r}, and this release reads {FORMAT_VERSION}")
    if not is_whole:
        raise ValueError("it is damaged")
    for name, now in _made_with(device).items():
        then = content["made_with"].get(name)
        if then != now:
            raise ValueError(f"it is outdated: {name} was {then} and is now {now}")
    return Profile(content["timings"], content["tiles"])


@functools.cache
def load(device: torch.device) -> tuple[Profile, str]:
    """The device's profile, which is empty if there is none to use, and a line that says which."""
    if device.type != "cpu" and not (device.type == "cuda" and torch.cuda.is_available()):
        return Profile({}, {}), "none for such a device"  # fake tensors may name an absent GPU
    path = path_of(device)
    try:
        return _read(path, device), f"in use: {path}"
    except (FileNotFoundError, NotADirectoryError):
        return Profile({}, {}), "none; `vrkernels tune` makes one"
    except (ValueError, OSError) as problem:
        status = f"{path} is ignored, as {problem}; `vrkernels tune` makes a new one"
        warnings.warn(f"vrkernels: the profile {status}", ProfileWarning, stacklevel=2)
        return Profile({}, {}), status


def save(profile: Profile, device: torch.device) -> Path:
    """`auto` follows it from the next call on."""
    content = {"format_version": FORMAT_VERSION, "made_with": _made_with(device), **profile._asdict()}
    content["checksum"] = _checksum(content)
    path = path_of(device)
    write_json(path, content)
    load.cache_clear()
    return path
