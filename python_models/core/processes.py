"""The device, and the processes that `torchrun` or `accelerate launch` started."""

import atexit
import datetime
import functools
import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
import torch.distributed as distributed
from accelerate import PartialState

T = TypeVar("T")
_LONGEST_WAIT = datetime.timedelta(days=1)  # the first process may be extracting features


def join() -> torch.device:
    """Meets the other processes, if there are any, and gives this one's device."""
    return PartialState(cpu=not torch.accelerator.is_available()).device


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def count() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def is_first() -> bool:
    return rank() == 0


def gather(own: T) -> list[T]:
    """Each process's value, in order of rank. Only the hosts meet, so no GPU is waited for."""
    if count() == 1:
        return [own]
    values: list[Any] = [None] * count()
    distributed.all_gather_object(values, own, group=_hosts())
    return values


def wait_for_all() -> None:
    gather(None)


@contextmanager
def first_goes_first() -> Iterator[None]:
    """The other processes enter the block once the first has left it."""
    if not is_first():
        wait_for_all()
    yield
    if is_first():
        wait_for_all()


@functools.cache
def _hosts() -> Any:
    atexit.register(_leave)
    return distributed.new_group(backend="gloo", timeout=_LONGEST_WAIT)


def _leave() -> None:
    _hosts.cache_clear()
    gc.collect()  # a distributed model that outlives its process group can deadlock as it is freed
    if distributed.is_initialized():
        distributed.destroy_process_group()
