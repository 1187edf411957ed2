"""The training loop. It waits for the device only to update its progress bar, and at a checkpoint."""

import math
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from ..core import processes
from ..core.errors import InputError
from .loading import Parts, training_batches
from .replay import CudaRecorder, ReplayedSteps
from .run import Run, RunConfig, copied_to_cpu, first_not_finite
from .schedule import Schedule
from .step import Step
from .task import Training

Row = dict[str, Any]  # a line of metrics.jsonl
_LONGEST_CURRICULUM = 0.5  # as a share of the run, which must also meet its long questions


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


def _merit(row: Row) -> float:
    """Higher is better."""
    return -row["mse"] if "mse" in row else row.get("accuracy", -math.inf)


class Trainer:
    """The task's model must be on `device` already, and in training mode."""

    def __init__(self, task: Training, config: RunConfig, run: Run, device: torch.device) -> None:
        self.task = task
        self.config = config
        self.settings = config.settings
        self.run = run
        self.device = device
        self.model = task.trained.model
        self.schedule = Schedule(self.settings, task.order.epoch_steps)
        self.take_step = Step(task, self.settings, device)
        self.replayed = ReplayedSteps(self.take_step, CudaRecorder()) if self.settings.cuda_graphs else None

        self.step = 0
        self.began = time.monotonic()
        self.earlier_seconds = 0.0
        self.history: list[Row] = []
        self.unread: list[Tensor] = []  # the latest steps' loss and gradient norm, still on the device
        self.losses: list[float] = []  # since the last checkpoint
        self.best: dict[str, Any] | None = None  # a row of the history, and its weights
        if processes.rank():  # dropout and subsets should differ between processes
            torch.manual_seed(self.settings.seed + processes.rank())

    def restore(self) -> None:
        """Takes up the run's checkpoint, if it has one."""
        if not (state := self.run.load_checkpoint(self.config)):
            return
        try:
            self.model.load_state_dict(state["model"])
            self.take_step.load_state_dict(state)
            self.step = state["step"]
            self.earlier_seconds = state["seconds"]
            self.history = state["history"]
            self.best = state["best"]
            saved_processes = len(state["random"])  # which may be fewer than there are now
            random = state["random"][processes.rank()] if processes.rank() < saved_processes else {}
        except (KeyError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(f"{self.run.checkpoint} is not a checkpoint of this run's model") from error
        for kind, generators in self._generators().items():
            if kind in random:
                generators.set_rng_state(random[kind])

    def fit(self, began: float) -> Row:
        """Trains to the end, and returns the saved weights' metrics. `began` is when the clock started."""
        self.began = began
        first_step = self.step
        self._shorten_curriculum(int(_LONGEST_CURRICULUM * self.schedule.steps))
        with self._progress_bar() as bar, _deferred_interrupt() as interrupted:
            for parts in self._batches():
                # Clocks and signals differ between processes, so all follow the first.
                own_view = self.schedule.progress(self.step, self.seconds), interrupted.is_set()
                progress, stop = processes.gather(own_view)[0]
                if progress >= 1:
                    break
                if self.step > first_step and self.step % self.schedule.checkpoint_every == 0:
                    self._checkpoint(validate=True)
                if stop:
                    self._checkpoint(validate=False)
                    raise KeyboardInterrupt(f"saved step {self.step}; continue with --resume")
                self._update(parts, progress)
                # The clock may have run ahead of the steps.
                is_shortened = progress >= _LONGEST_CURRICULUM and self._shorten_curriculum(self.step)
                # Not before a step, so that settings that cannot take one leave no run behind.
                if self.step == first_step + 1 or is_shortened:
                    self._write_config()
                if len(self.unread) == self.settings.log_every:
                    bar.set_postfix(self._log_line(), refresh=False)
                bar.update()
        if self.step > first_step:
            self._checkpoint(validate=True)
        if self.best:
            self.model.load_state_dict(self.best["model"])
        if processes.is_first():
            details = self.task.concluded(self.config.details)
            self.run.finish(msgspec.structs.replace(self.config, details=details), self.model)
        return self.best["row"] if self.best else self.history[-1]

    @property
    def seconds(self) -> float:
        return self.earlier_seconds + time.monotonic() - self.began

    def _shorten_curriculum(self, steps: int) -> bool:
        """Returns whether it was longer than that."""
        if self.settings.curriculum_steps <= steps:
            return False
        self.settings = self.task.order.settings = msgspec.structs.replace(
            self.settings, curriculum_steps=steps
        )
        self.config = msgspec.structs.replace(self.config, settings=self.settings)
        return True

    def _batches(self) -> Iterator[Parts]:
        """Batches are made ahead, so they are begun again when the curriculum is shortened."""
        while self.step < self.schedule.steps:
            settings = self.settings
            steps = range(self.step, self.schedule.steps)
            for parts in training_batches(self.task.batcher, self.task.order, steps, self.device):
                yield parts
                if self.settings is not settings:
                    break

    def _progress_bar(self) -> tqdm:
        return tqdm(
            desc="training",
            total=self.schedule.steps,
            initial=self.step,
            unit=" steps",
            mininterval=0.1 if sys.stderr.isatty() else 30,
            maxinterval=60,
            disable=not processes.is_first(),
        )

    def _generators(self) -> dict[str, Any]:
        """The modules that hold a random state, by their device's type."""
        return {self.device.type: torch.get_device_module(self.device), "cpu": torch}

    def _update(self, parts: Parts, progress: float) -> None:
        self.take_step.set_schedule(self.schedule.learning_rate(self.step, progress), progress)
        choices = self.task.enter(progress)
        self.unread.append(self.replayed(parts, choices) if self.replayed else self.take_step(parts))
        self.step += 1

    def _read_losses(self) -> None:
        """Waits for the device. Steps after a fault have spoiled only weights that were not saved."""
        if not self.unread:
            return
        read = np.mean(processes.gather(torch.stack(self.unread).tolist()), axis=0)
        for step, (loss, norm) in enumerate(read.tolist(), self.step - len(read)):
            # Under float16, the gradient scaler skips an overflowing step by itself.
            if not (math.isfinite(loss) and (math.isfinite(norm) or self.take_step.scaler.is_enabled())):
                raise _diverged("the loss or its gradient", step)
            self.losses.append(loss)
        self.unread = []

    def _log_line(self) -> dict[str, str]:
        self._read_losses()
        validated = self.history[-1] if self.history else {}
        shown = {"loss": np.mean(self.losses[-self.settings.log_every :])}
        shown |= {name: validated[name] for name in ("accuracy", "mse") if name in validated}
        return {name: f"{value:.4f}" for name, value in shown.items()}

    def _write_config(self) -> None:
        if processes.is_first():
            self.run.write_config(self.config)

    def _checkpoint(self, validate: bool) -> None:
        self._read_losses()
        if not self.losses:
            return
        weights = self.model.state_dict()
        if name := first_not_finite(weights):
            raise _diverged(f"the weight {name}", self.step - 1)
        try:
            scores = self.task.validate() if validate else {}
        except InputError as error:
            raise InputError(f"in the validation after step {self.step}: {error}") from error
        now = {"step": self.step, "seconds": round(self.seconds, 1)}
        row = {**now, "loss": float(np.mean(self.losses)), **scores}
        self.history.append(row)
        self.losses = []
        # Of equals, the latest has trained longest.
        is_best = not self.best or _merit(row) >= _merit(self.best["row"])
        if scores and is_best and self.settings.keep == "best":
            self.best = {"row": row, "model": copied_to_cpu(weights)}

        if self.config.finished:  # the weights of the run that is being extended are now out of date
            self.config = msgspec.structs.replace(self.config, finished=False)
            self._write_config()
        random = processes.gather({kind: own.get_rng_state() for kind, own in self._generators().items()})
        if processes.is_first():
            state = {"model": weights, "random": random, "history": self.history, "best": self.best}
            self.run.save_checkpoint(self.config, now | state | self.take_step.state_dict())
            self.run.write_metrics(self.history)


def _diverged(what: str, step: int) -> InputError:
    return InputError(
        f"{what} is not finite at step {step}; the last checkpoint is intact. A new run with a lower "
        "learning_rate may help, unless the data holds huge numbers"
    )
