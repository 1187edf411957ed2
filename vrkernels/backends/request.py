"""The backend that the user asks for."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from .._torch_state import open_checkpoints

BACKENDS = ("auto", "reference", "cpu", "triton", "cuda")


class _Request(threading.local):
    def __init__(self) -> None:
        self.name = ""
        self.only_explains = False


current = _Request()


def check_name(argument: str, name: str) -> None:
    if name not in BACKENDS:
        raise ValueError(f"{argument} must be one of {', '.join(BACKENDS)}, not {name!r}")


def requested_backend() -> str:
    return current.name or os.environ.get("VRKERNELS_BACKEND") or "auto"


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Run this thread's operators on `auto`, `reference`, `cpu`, `triton` or `cuda`.

    It overrides the environment variable `VRKERNELS_BACKEND`. A forced backend that cannot run a
    call raises `RuntimeError`. Backward uses the backend that forward used, wherever it is called,
    and so does the forward pass that an activation checkpoint repeats.
    """
    check_name("the backend's name", name)
    if not torch.compiler.is_compiling():
        pin_to_checkpoints(requested_backend())  # those around this block began under the outer request
    previous = current.name
    current.name = name
    try:
        yield
    finally:
        current.name = previous


class _Pinned:
    """A checkpoint's function, under the request that its first pass had."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self.function = function
        self.name = name

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        previous = current.name
        current.name = self.name
        try:
            return self.function(*args, **kwargs)
        finally:
            current.name = previous


def pin_to_checkpoints(name: str) -> None:
    """A checkpoint restores the random state, but backends draw dropout differently from it.

    Its second pass may come after `use_backend` has ended and, on a GPU, comes in another thread.
    """
    for owner, attribute in open_checkpoints():
        function = getattr(owner, attribute)
        if not isinstance(function, _Pinned):
            setattr(owner, attribute, _Pinned(function, name))
