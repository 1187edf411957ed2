"""The training loop, on Accelerate."""

import math
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import broadcast_object_list, gather_object
from torch import Tensor, nn
from tqdm import tqdm

from ..errors import InputError
from .order import BatchOrder
from .run import Run
from .settings import Settings


class Task(Protocol):
    @property
    def model(self) -> nn.Module: ...
    @property
    def order(self) -> BatchOrder: ...
    @property
    def parameter_groups(self) -> list[tuple[list[nn.Parameter], float]]: ...

    def loss(self, model: nn.Module, index: np.ndarray, progress: float) -> Tensor:
        """The mean over those examples. `model` may be a distributed wrapper."""

    def validate(self) -> dict[str, Any]: ...


def progress_at(settings: Settings, step: int, seconds: float) -> float:
    """How far the schedules have come, from 0 to 1.

    The clock counts only once it runs ahead of the steps, and ignores the first fifth of the
    time. So a run that fits its time limit with room to spare repeats exactly, and one that does
    not still anneals. The last 2% are left for validation and saving.
    """
    by_steps = step / settings.steps
    if settings.minutes is None or not step:
        return by_steps
    return max(by_steps, (seconds / (60 * settings.minutes) - 0.2) / 0.78)


def learning_rate_at(settings: Settings, step: int, progress: float) -> float:
    warmup = min(1, (step + 1) / max(1, settings.warmup_steps))
    decay = min(1, (1 - progress) / settings.decay_share) if settings.decay_share else 1
    return settings.learning_rate * warmup * decay


@contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """The first Ctrl-C sets the event; the second interrupts as usual."""
    interrupted = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield interrupted
        return

    def note(*_: Any) -> None:
        interrupted.set()
        signal.signal(signal.SIGINT, previous)

    previous = signal.signal(signal.SIGINT, note)
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, previous)


class Trainer:
    def __init__(self, task: Task, settings: Settings, run: Run, accelerator: Accelerator) -> None:
        self.task, self.settings, self.run, self.accelerator = task, settings, run, accelerator
        task.model.to(accelerator.device).train()
        groups = [{"params": p, "share": share} for p, share in task.parameter_groups if p]
        optimizer = torch.optim.AdamW(
            groups, betas=(0.9, 0.98), weight_decay=settings.weight_decay, fused=True
        )
        self.model, self.optimizer = accelerator.prepare(task.model, optimizer)
        self.step, self.earlier_seconds = 0, 0.0
        self.history: list[dict[str, Any]] = []
        self.losses: list[float] = []

    def restore(self) -> None:
        if state := self.run.load_checkpoint():
            self.task.model.load_state_dict(state["model"])
            self.optimizer.load_state_dict(state["optimizer"])
            self.step, self.earlier_seconds, self.history = (
                state["step"],
                state["seconds"],
                state["history"],
            )
            torch.set_rng_state(state["random"][self.accelerator.process_index % len(state["random"])])

    def fit(self, began: float) -> dict[str, Any]:
        """Train to the end, and return the last metrics. `began` is when the clock started."""
        self.began = began
        quiet = not self.accelerator.is_main_process
        on_terminal = sys.stderr.isatty()
        bar = tqdm(
            desc="training", total=self.settings.steps, initial=self.step, unit=" steps",
            disable=quiet, mininterval=0.1 if on_terminal else 30, maxinterval=60,
        )  # fmt: skip
        with bar, _deferred_interrupt() as interrupted:
            while True:
                progress, stop = self._agree(interrupted.is_set())
                if progress >= 1:
                    break
                if stop:
                    self._checkpoint({})
                    raise KeyboardInterrupt(f"saved step {self.step}; continue with --resume")
                if self.losses and self.step % self.settings.checkpoint_every == 0:
                    row = self._checkpoint(self.task.validate())
                    bar.set_postfix({k: f"{row[k]:.4f}" for k in ("loss", "accuracy") if k in row})
                self._update(progress)
                bar.update()
        if self.losses:
            self._checkpoint(self.task.validate())
        if self.accelerator.is_main_process:
            self.run.save_weights(self.task.model)
        return self.history[-1]

    @property
    def seconds(self) -> float:
        return self.earlier_seconds + time.monotonic() - self.began

    def _agree(self, stop: bool) -> tuple[float, bool]:
        """Clocks and signals differ between processes, so all follow the first."""
        return tuple(broadcast_object_list([progress_at(self.settings, self.step, self.seconds), stop]))

    def _update(self, progress: float) -> None:
        accelerator, index = self.accelerator, self.task.order[self.step]
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate_at(self.settings, self.step, progress) * group["share"]
        own = index[accelerator.process_index :: accelerator.num_processes]
        weight = len(own) * accelerator.num_processes / len(index)
        loss = self.task.loss(self.model, own if len(own) else index[:1], progress) * weight
        accelerator.backward(loss)
        norm = accelerator.clip_grad_norm_(self.model.parameters(), self.settings.gradient_clip)
        self.losses.append(accelerator.reduce(loss.detach(), "mean").item())
        # Under float16, the gradient scaler skips an overflowing step by itself.
        if not math.isfinite(self.losses[-1] + (float(norm) if accelerator.scaler is None else 0)):
            raise InputError(
                f"the loss or its gradient is not finite at step {self.step}; the last checkpoint "
                "is intact, and a lower learning_rate may help"
            )
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.step += 1

    def _checkpoint(self, metrics: dict[str, Any]) -> dict[str, Any]:
        row = {"step": self.step, "seconds": round(self.seconds, 1)}
        if self.losses:
            self.history.append({**row, "loss": float(np.mean(self.losses)), **metrics})
            self.losses = []
        random = gather_object([torch.get_rng_state()])
        if self.accelerator.is_main_process:
            weights = {"model": self.task.model.state_dict(), "optimizer": self.optimizer.state_dict()}
            self.run.save_checkpoint({**row, **weights, "history": self.history, "random": random})
            self.run.write_metrics(self.history)
        return self.history[-1] if self.history else row
