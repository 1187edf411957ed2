"""Shares batches out among processes, for training and for evaluation."""

import signal
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as distributed
from accelerate.utils import gather_object, send_to_device
from torch import nn
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

from ..errors import InputError
from .order import BatchOrder

T = TypeVar("T")
Batcher = Callable[[np.ndarray], Any]
Parts = list[tuple[Any, float]]  # each part of a step's batch, with the weight of its mean loss


def _rank_and_size() -> tuple[int, int]:
    return (distributed.get_rank(), distributed.get_world_size()) if distributed.is_initialized() else (0, 1)


class _Steps(Dataset[Parts | InputError]):
    def __init__(self, batcher: Batcher, order: BatchOrder) -> None:
        self.batcher, self.order, (self.rank, self.processes) = batcher, order, _rank_and_size()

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
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _unchanged(item: T) -> T:
    return item


def training_batches(batcher: Batcher, order: BatchOrder, steps: range) -> Iterator[Parts]:
    loader = DataLoader(
        _Steps(batcher, order),
        batch_size=None,
        sampler=steps,
        num_workers=order.settings.workers,
        collate_fn=_unchanged,
        worker_init_fn=_ignore_interrupts,
        generator=torch.Generator(),  # or starting the loader would advance the run's random state
    )
    for parts in loader:
        if isinstance(parts, InputError):
            raise parts
        yield parts


@torch.no_grad()
def evaluate_each(
    model: nn.Module, batcher: Batcher, batches: Sequence[np.ndarray], function: Callable[[Any], Any]
) -> list[Any]:
    """`function` gives a result for each example of a batch. All processes get all, in order.

    Together, `batches` must hold each of 0, 1, 2... once.
    """
    (rank, processes), device, was_training = (
        _rank_and_size(),
        next(model.parameters()).device,
        model.training,
    )
    found: list[tuple[int, Any]] = []
    model.eval()
    for index in tqdm(batches[rank::processes], "evaluating", leave=False, disable=bool(rank) or None):
        found += zip(index.tolist(), function(send_to_device(batcher(index), device)), strict=True)
    model.train(was_training)
    return [result for _, result in sorted(gather_object(found) if processes > 1 else found)]


def in_batches(order: np.ndarray, size: int) -> list[np.ndarray]:
    return [order[first : first + size] for first in range(0, len(order), size)]
