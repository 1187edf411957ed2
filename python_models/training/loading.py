"""Shares batches out among processes, for training and for evaluation."""

import signal
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import torch
from accelerate.utils import recursively_apply, send_to_device
from torch import nn
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

from ..core import processes
from ..core.errors import InputError
from .order import BatchOrder

T = TypeVar("T")
Batcher = Callable[[np.ndarray], Any]
Parts = list[tuple[Any, float]]  # each part of a step's batch, with the weight of its mean loss
_STEPS_AHEAD = 2


class _Steps(Dataset[Parts | InputError]):
    """This process's share of each step's batch."""

    def __init__(self, batcher: Batcher, order: BatchOrder) -> None:
        self.batcher = batcher
        self.order = order
        self.rank = processes.rank()
        self.processes = processes.count()

    def __getitem__(self, step: int) -> Parts | InputError:
        index = self.order[step]
        own = index[self.rank :: self.processes]
        try:
            if not len(own):  # it must still join in the others' backward pass
                return [(self.batcher(index), 0.0)]
            parts = np.array_split(own, min(self.order.settings.accumulate, len(own)))
            return [(self.batcher(part), len(part) * self.processes / len(index)) for part in parts]
        except InputError as error:  # raised in a worker, it would gain a traceback
            return error


def _ignore_interrupts(_: int) -> None:
    """A worker must outlive Ctrl-C, while the trainer finishes its step and saves."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _unchanged(item: T) -> T:
    """In place of the loader's own conversion. A lambda could not be sent to a worker."""
    return item


def prefetched(items: Iterable[T], prepare_thread: Callable[[], None]) -> Iterator[T]:
    """The same items, none of which may be None, made a few ahead by another thread."""
    source = iter(items)
    with ThreadPoolExecutor(1, initializer=prepare_thread) as thread:
        coming = deque(thread.submit(next, source, None) for _ in range(_STEPS_AHEAD))
        while (item := coming.popleft().result()) is not None:
            coming.append(thread.submit(next, source, None))
            yield item


def training_batches(
    batcher: Batcher, order: BatchOrder, steps: range, device: torch.device
) -> Iterator[Parts]:
    """On `device`. For a GPU they are made ahead in pinned memory, from which a copy does not block."""
    pinned = device.type == "cuda"
    loader: Iterable[Parts | InputError] = DataLoader(
        _Steps(batcher, order),
        batch_size=None,
        sampler=steps,
        num_workers=order.settings.workers,
        collate_fn=_unchanged,
        pin_memory=pinned,
        worker_init_fn=_ignore_interrupts,
        generator=torch.Generator(),  # or starting the loader would advance the run's random state
    )
    if pinned and not order.settings.workers:  # workers run ahead by themselves
        current = torch.cuda.current_device()
        loader = prefetched(loader, lambda: torch.cuda.set_device(current))
    for parts in loader:
        if isinstance(parts, InputError):
            raise parts
        yield send(parts, device)


def send(parts: Parts, device: torch.device) -> Parts:
    """Queues the copies to a GPU, without waiting for them."""
    return recursively_apply(lambda tensor: tensor.to(device, non_blocking=device.type == "cuda"), parts)


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Evaluation mode, without gradients. Each layer then gets its own mode back."""
    in_training = [layer for layer in model.modules() if layer.training]
    if in_training:
        model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for layer in in_training:
            layer.training = True


def evaluate_each(
    model: nn.Module, batcher: Batcher, batches: Sequence[np.ndarray], function: Callable[[Any], Any]
) -> list[Any]:
    """`function` gives a result for each example of a batch. All processes get all, in order.

    Together, `batches` must hold each of 0, 1, 2... once.
    """
    device = next(model.parameters()).device
    own = batches[processes.rank() :: processes.count()]
    found: list[tuple[int, Any]] = []
    with evaluating(model):
        for index in tqdm(own, "evaluating", leave=False, disable=not processes.is_first() or None):
            found += zip(index.tolist(), function(send_to_device(batcher(index), device)), strict=True)
    by_example = dict(pair for share in processes.gather(found) for pair in share)
    return [by_example[example] for example in range(len(by_example))]


def in_batches(order: np.ndarray, size: int) -> list[np.ndarray]:
    return [order[first : first + size] for first in range(0, len(order), size)]
