"""Tells whether a case fits in memory, without allocating any of it."""

import math
import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor

from .._torch_state import watching_results
from ..backends import use_backend
from ..ops.fallback import is_out_of_memory
from . import accuracy, forms
from .cases import Case

_MARGIN = 1.25  # for the allocator's slack, and for temporaries inside PyTorch's operators
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class _PeakCounter:
    """Follows the bytes that tensors hold, or on the meta device would hold."""

    def __init__(self) -> None:
        self.storages: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()
        self.held = 0
        self.peak = 0

    def _add(self, size: int) -> None:
        self.held += size
        self.peak = max(self.peak, self.held)

    def note(self, tensor: Tensor) -> None:
        storage = tensor.untyped_storage()
        if storage not in self.storages:
            self.storages.add(storage)
            self._add(storage.nbytes())
            weakref.finalize(storage, self._add, -storage.nbytes())


def _words_after(path: str, label: str = "") -> list[str]:
    """The rest of that line in one of Linux's status files, if there is one."""
    lines = Path(path).read_text().splitlines() if Path(path).exists() else []
    return next((line.removeprefix(label).split() for line in lines if line.startswith(label)), [])


def free_bytes(device: torch.device) -> float:
    """On the CPU, the least that the machine, the container and `ulimit -v` allow."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    limits = [1024 * int(word) for word in _words_after("/proc/meminfo", "MemAvailable:")[:1]]
    stated = [*map(_words_after, _CONTAINER_LIMITS), _words_after("/proc/self/limits", "Max address space")]
    limits += [int(words[0]) for words in stated if words and words[0].isdecimal()]
    return min(limits) if limits else _installed_bytes()


def _installed_bytes() -> float:
    if not hasattr(os, "sysconf"):  # Windows refuses an allocation that it cannot back
        return math.inf
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def needed_bytes(build: Callable[[], Case], dtype: torch.dtype, enough: float = math.inf) -> float:
    """The peak of the check against float64, which is the peak of the whole benchmark.

    The reference runs on shapes alone, so this also raises for wrong options. If the inputs
    already take more than `enough`, that is the answer.
    """
    counter = _PeakCounter()
    try:
        with torch.device("meta"), use_backend("reference"), watching_results(counter.note):
            case = accuracy.with_fixed_dropout(build().to(dtype=dtype))
            if counter.peak < enough:
                operator = forms.ours(case.operator)
                # The check holds three sets of results at once.
                kept = [accuracy.results(operator, case) for _ in ("ours", "PyTorch's")]
                kept.append(accuracy.results(operator, case.to(dtype=torch.float64)))
    except RuntimeError as error:
        if "overflow" not in str(error).lower():  # of a tensor's size, in 64 bits
            raise
        return math.inf
    return _MARGIN * counter.peak


def refuse_unless_fits(build: Callable[[], Case], device: torch.device, dtype: torch.dtype) -> None:
    free = free_bytes(device)
    needed = needed_bytes(build, dtype, free)
    if needed >= free:
        amount = f"about {needed / 1e9:,.1f} GB or more" if math.isfinite(needed) else "exabytes"
        raise ValueError(
            f"this shape does not fit in memory: checking it against PyTorch in float64 needs {amount}, "
            f"and {device} has {free / 1e9:,.1f} GB free. Try a smaller batch"
        )


@contextmanager
def exhaustion_explained(name: str) -> Iterator[None]:
    """For when other programs have taken the memory meanwhile."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if is_out_of_memory(error):
            raise ValueError(f"{name} ran out of memory; try a smaller batch with --operator") from error
        raise
