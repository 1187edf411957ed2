"""Draws subsets of objects, apart from any use of them."""

from collections.abc import Iterable

import torch
from torch import Tensor

from ..._torch_state import is_transformed, needs_dispatcher
from ...backends import choose_backend, requested_backend
from ..arguments import check_int
from ..fallback import attempt
from ..indices import note_drawn
from ..philox import new_seed
from ..registry import LIBRARY, backend_module

MAX_OBJECTS = 2048
MAX_DRAWS = 16384


def _allocate(
    seed: Tensor, n: int, sizes: list[int], t: int, batch: int, backend: str, forced: bool
) -> Tensor:
    return seed.new_empty(batch, len(sizes), t, max(sizes), dtype=torch.int32)


def _sample(seed: Tensor, n: int, sizes: list[int], t: int, batch: int, backend: str, forced: bool) -> Tensor:
    out = _allocate(seed, n, sizes, t, batch, backend, forced)

    def fill(name: str) -> None:
        backend_module(__name__, name).sample(seed, n, sizes, out)

    if batch:
        attempt(
            "sample_subsets", backend, seed.device, forced, lambda: fill(backend), lambda: fill("reference")
        )
    return out


LIBRARY.define(
    "sample_subsets(Tensor seed, SymInt n, SymInt[] sizes, SymInt t, SymInt batch, str backend, bool forced)"
    " -> Tensor"
)
LIBRARY.impl("sample_subsets", _sample, "CompositeExplicitAutograd")
torch.library.register_fake("vrkernels::sample_subsets", _allocate, lib=LIBRARY)


def check_draw(n: int, sizes: Iterable[int], t: int) -> tuple[int, list[int], int]:
    n = check_int("n", n, 1, MAX_OBJECTS)
    if not isinstance(sizes, Iterable):
        raise TypeError(f"sizes must be a sequence of integers, not {type(sizes).__name__}")
    checked = [check_int("each of sizes", size, 1, n) for size in sizes]
    if not checked:
        raise ValueError("sizes must not be empty")
    return n, checked, check_int("t", t, 1, MAX_DRAWS)


def _backend(device: torch.device, n: int, sizes: list[int], t: int, batch: int) -> str:
    return choose_backend("sample_subsets", device, torch.int32, subsets=batch * len(sizes) * t, n=n)


def _draw(seed: Tensor, n: int, sizes: list[int], t: int, batch: int, backend: str) -> Tensor:
    call = (
        torch.ops.vrkernels.sample_subsets.default
        if needs_dispatcher([seed]) or is_transformed()
        else _sample
    )
    subsets = call(seed, n, sizes, t, batch, backend, requested_backend() != "auto")
    note_drawn(subsets, n)
    return subsets


def subsets_from_seed(seed: Tensor, n: int, sizes: list[int], t: int, batch: int) -> Tensor:
    """The same on every backend and device."""
    return _draw(seed, n, sizes, t, batch, _backend(seed.device, n, sizes, t, batch))


def sample_subsets(
    n: int,
    sizes: Iterable[int],
    t: int,
    *,
    batch: int = 1,
    generator: torch.Generator | None = None,
    device: torch.device | str | None = None,
) -> Tensor:
    """Draw `t` distinct subsets of `range(n)` for each size, uniformly and without listing them.

    Returns int32 `[batch, len(sizes), t, max(sizes)]`. A row is one subset in ascending order,
    padded with -1. Where fewer than `t` subsets exist, all appear and the remaining rows are -1.
    It follows `torch.manual_seed`, or in eager mode `generator`, whose device is then the
    default. `n` is at most 2,048 and `t` at most 16,384.
    """
    n, sizes, t = check_draw(n, sizes, t)
    batch = check_int("batch", batch, 0)
    if generator is not None:
        if not isinstance(generator, torch.Generator):
            raise TypeError(f"generator must be a torch.Generator, not {type(generator).__name__}")
        device = generator.device if device is None else device
    device = torch.empty(0, device=device).device  # the default one, or "cuda" with its index
    backend = _backend(device, n, sizes, t, batch)
    return _draw(new_seed(device, generator), n, sizes, t, batch, backend)
