"""Launches Triton kernels cheaply, with tile sizes from a table and never from run-time tuning."""

import functools
import json
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ... import profiles

TILES_FILE = Path(__file__).with_name("tiles.json")
# row -> "default", "32", "16" or such as "sm_90/16" -> settings. Later keys override earlier ones.
# A row is a kernel's name, or "name/variant" where some calls want other tiles.
TILES: profiles.Tiles = json.loads(TILES_FILE.read_bytes())["kernels"]
KERNELS: dict[str, "Kernel"] = {}
_RUNTIME_KNOBS = triton.knobs.runtime

# Parameter kinds. A `Length` may change without recompiling; widths and tiles are `constexpr`.
Pointer: Any = tl.tensor
Block: Any = tl.tensor
Length: Any = tl.int32
LongLength: Any = tl.int64
constexpr: Any = tl.constexpr  # the interpreter knows it by this very name


@functools.cache
def architecture(device: torch.device) -> str:
    if device.type != "cuda":
        return "interpreter"
    return "sm_{}{}".format(*torch.cuda.get_device_capability(device))


def target(device: torch.device, dtype: torch.dtype) -> str:
    """The most specific key of a row."""
    return f"{architecture(device)}/{8 * dtype.itemsize}"


class Call(NamedTuple):
    """One launch, which can be repeated."""

    launch: "Launch"
    programs: int
    arguments: dict[str, Any]


class _Trial(NamedTuple):
    tiles: profiles.Tiles
    calls: list[Call] | None


_trials = [_Trial({}, None)]  # the last holds, in every thread, as a GPU's backward has its own


def tiles_for(row: str, device: torch.device, dtype: torch.dtype) -> dict[str, int]:
    """The shipped settings, under those of the device's profile, under those on trial."""
    shipped = TILES[row]
    key = target(device, dtype)
    settings = shipped["default"] | shipped.get(str(8 * dtype.itemsize), {})
    for table in (TILES, profiles.load(device)[0].tiles, _trials[-1].tiles):
        settings |= table.get(row, {}).get(key, {})
    return settings


def forget_launches() -> None:
    """Makes the next calls read their tiles anew."""
    for kernel in KERNELS.values():
        kernel.launches.clear()


@contextmanager
def trying(tiles: profiles.Tiles, calls: list[Call] | None = None) -> Iterator[None]:
    """Within it, kernels take these tiles in place of their own, and each launch is added to `calls`."""
    _trials.append(_Trial(tiles, calls))
    forget_launches()
    try:
        yield
    finally:
        _trials.pop()
        forget_launches()


class Kernel:
    """Decorates a kernel. Its parameters are pointers, then numbers, then constants, then tiles."""

    def __init__(self, function: Callable[..., None]) -> None:
        self.name = function.__name__
        self.kinds = dict(function.__annotations__)
        del self.kinds["return"]
        self.jit = triton.jit(function, do_not_specialize=self.parameters(Length, LongLength))
        self.multiplies = "PRECISION" in self.kinds
        self.launches: dict[tuple[Any, ...], Launch] = {}
        KERNELS[self.name] = self

    def parameters(self, *kinds: Any) -> list[str]:
        return [name for name, kind in self.kinds.items() if any(kind is wanted for wanted in kinds)]

    def on(self, like: Tensor, variant: str = "") -> "Launch":
        """For the device and dtype of `like`."""
        dtype = like.dtype
        tf32 = (
            self.multiplies and dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32"
        )
        key = like.device, dtype, variant, tf32
        launch = self.launches.get(key)
        if launch is None:
            launch = (Launch if _trials[-1].calls is None else _ListedLaunch)(self, *key)
            self.launches[key] = launch
        return launch


def _getter(names: list[str]) -> Callable[[dict[str, Any]], tuple[Any, ...]]:
    """`itemgetter`, which gives a tuple only for several names."""
    if len(names) > 1:
        return operator.itemgetter(*names)
    return lambda arguments: tuple([arguments[name] for name in names])


def _has_launch_hooks() -> bool:
    """A profiler adds to Triton's chains of hooks. Older ones put a function, or None, in their place."""
    enter = _RUNTIME_KNOBS.launch_enter_hook
    leave = _RUNTIME_KNOBS.launch_exit_hook
    return bool(getattr(enter, "calls", enter) or getattr(leave, "calls", leave))


class Launch:
    """A kernel with its settings.

    Triton binds and hashes every argument on every launch, which takes longer than our kernels run.
    So only the first call of each specialisation goes through it, and later ones call what it built.
    """

    def __init__(
        self, kernel: Kernel, device: torch.device, dtype: torch.dtype, variant: str, tf32: bool
    ) -> None:
        self.kernel = kernel
        self.device = device
        self.dtype = dtype
        self.row = f"{kernel.name}/{variant}" if variant else kernel.name
        self.settings: dict[str, Any] = {**tiles_for(self.row, device, dtype)}
        self.settings["enable_fp_fusion"] = True  # Triton 3.9 announces that the default will change
        if kernel.multiplies:
            self.settings["PRECISION"] = "tf32" if tf32 else "ieee"

        pointers = kernel.parameters(Pointer)
        numbers = kernel.parameters(Length, LongLength, tl.float32)
        constants = [name for name in kernel.parameters(constexpr) if name not in self.settings]
        tiles = [name for name in kernel.kinds if name in self.settings]
        if pointers + numbers + constants + tiles != list(kernel.kinds):
            raise TypeError(f"{kernel.name} must take pointers, numbers, constants and tiles in that order")
        self._pointers = _getter(pointers)
        self._numbers = _getter(numbers)
        self._constants = _getter(constants)
        self._tiles = [self.settings[name] for name in tiles]
        self._device_index = device.index or 0
        self.compiled: dict[tuple[Any, ...], Any] = {}

    def blocks(self, length: int, tile: str) -> int:
        """How many tiles cover `length`, where `tile` names the setting that holds their size."""
        return -(-length // self.settings[tile])

    def __call__(self, programs: int, **arguments: Any) -> None:
        """The grid has one axis, as only the first may exceed 65,535."""
        if not programs:
            return
        addresses: list[int | None] = []
        constants = self._constants(arguments)
        # All that Triton specialises on: constants, and each pointer's absence, dtype and alignment.
        signature: list[Any] = [constants]
        for tensor in self._pointers(arguments):
            if tensor is None:
                addresses.append(None)
                signature.append(None)
            else:
                address = tensor.data_ptr()
                addresses.append(address)
                signature.append((tensor.dtype, address % 16 == 0))
        key = tuple(signature)

        compiled = self.compiled.get(key)
        if compiled is not None:
            driver = triton.runtime.driver.active
            if driver.get_current_device() == self._device_index:
                stream = driver.get_current_stream(self._device_index)
                values = *addresses, *self._numbers(arguments), *constants, *self._tiles
                hooks: tuple[Any, ...] = None, None, None
                if _has_launch_hooks():
                    description = compiled.launch_metadata((programs,), stream, *values)
                    hooks = description, _RUNTIME_KNOBS.launch_enter_hook, _RUNTIME_KNOBS.launch_exit_hook
                compiled.run(
                    programs, 1, 1, stream, compiled.function, compiled.packed_metadata, *hooks, *values
                )
                return
        with torch.cuda.device(self.device.index if self.device.type == "cuda" else -1):
            # The interpreter builds nothing and returns None, so it always comes this way.
            self.compiled[key] = self.kernel.jit[(programs,)](**arguments, **self.settings)


class _ListedLaunch(Launch):
    def __call__(self, programs: int, **arguments: Any) -> None:
        calls = _trials[-1].calls
        if programs and calls is not None:
            calls.append(Call(self, programs, arguments))
        super().__call__(programs, **arguments)
