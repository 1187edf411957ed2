"""Checks an operator's arguments, and applies autocast to them."""

import math
import operator
from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from ..backends import request

FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)


def check_int(name: str, value: Any, low: int, high: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, (int, torch.SymInt)):
        if isinstance(value, bool) or not hasattr(value, "__index__"):
            raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
        value = operator.index(value)
    if value < low or (high is not None and value > high):
        bounds = f"at least {low}" if high is None else f"from {low} to {high}"
        raise ValueError(f"{name} must be {bounds}, not {value}")
    return value


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def check_probability(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, (int, float)):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    if not 0 <= value <= 1:
        raise ValueError(f"{name} must be from 0 to 1, not {value}")
    return float(value)


def check_slope(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, (int, float)):
        raise TypeError(f"negative_slope must be a number, not {type(value).__name__}")
    if not -math.inf < value < math.inf:
        raise ValueError(f"negative_slope must be finite, not {value}")
    return float(value)


def check_tensor(name: str, value: Any) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(value).__name__}")
    if value.layout != torch.strided or value.is_nested:
        raise TypeError(f"{name} must be a dense tensor")


def check_together(**pair: Tensor | None) -> None:
    first, second = pair.values()
    if (first is None) != (second is None):
        raise ValueError(f"{' and '.join(pair)} must be given together")


class Arguments:
    """Holds tensors to the first one's device and dtype, and to axes named as in the docs.

    A name such as "B" takes its size from the first tensor that has it. A leading "..." stands
    for any number of axes.
    """

    def __init__(self, name: str, first: Tensor) -> None:
        check_tensor(name, first)
        self.first = name
        self.device = first.device
        self.sizes: dict[str | int, int] = {}
        kind = self.device.type
        self.autocast = kind != "meta" and torch.is_autocast_enabled(kind)
        self.dtype = first.dtype
        if self.autocast and self.dtype != torch.float64:
            self.dtype = torch.get_autocast_dtype(kind)

    def floats(self, name: str, value: Tensor, *axes: str | int) -> Tensor:
        return self.cast(self.uncast(name, value, *axes))

    def uncast(self, name: str, value: Tensor, *axes: str | int) -> Tensor:
        """Checks as `floats` does, and leaves autocast to a later `cast`."""
        self._check(name, value, axes)
        if value.dtype not in FLOATS:
            raise TypeError(f"{name} must be a floating-point tensor, not {value.dtype}")
        if value.dtype != self.dtype and (not self.autocast or value.dtype == torch.float64):
            raise TypeError(f"{name} is {value.dtype}, but {self.first} is {self.dtype}")
        return value

    def cast(self, value: Tensor) -> Tensor:
        return value if value.dtype == self.dtype or request.current.only_explains else value.to(self.dtype)

    def optional(self, name: str, value: Tensor | None, *axes: str | int) -> Tensor | None:
        return None if value is None else self.floats(name, value, *axes)

    def mask(self, name: str, value: Tensor | None, *axes: str | int) -> Tensor | None:
        if value is not None:
            self._check(name, value, axes)
            if value.dtype != torch.bool:
                raise TypeError(f"{name} must be a bool tensor (True keeps), not {value.dtype}")
        return value

    def integers(self, name: str, value: Tensor, *axes: str | int) -> Tensor:
        self._check(name, value, axes)
        if value.dtype not in (torch.int32, torch.int64):
            raise TypeError(f"{name} must be an int32 or int64 tensor, not {value.dtype}")
        return value

    def shaped(self, name: str, value: Tensor, *axes: str | int) -> None:
        """Of any dtype."""
        self._check(name, value, axes)

    def without_autocast(self) -> AbstractContextManager[Any]:
        """For the reference, whose inputs are already cast."""
        return torch.autocast(self.device.type, enabled=False) if self.autocast else nullcontext()

    def _check(self, name: str, value: Tensor, axes: tuple[str | int, ...]) -> None:
        check_tensor(name, value)
        if value.device != self.device:
            raise ValueError(f"{name} is on {value.device}, but {self.first} is on {self.device}")
        shape = value.shape
        named = axes
        if axes and axes[0] == "...":
            named = axes[1:]
            shape = shape[max(len(shape) - len(named), 0) :]
        fits = len(shape) == len(named)
        if fits:
            for axis, size in zip(named, shape, strict=True):
                if size != (self.sizes.setdefault(axis, size) if isinstance(axis, str) else axis):
                    fits = False
        if not fits:
            wanted = [f"{a}={self.sizes[a]}" if a in self.sizes else str(a) for a in axes]
            raise ValueError(f"{name} must be [{', '.join(wanted)}], not {list(value.shape)}")
