"""The training loop, on Accelerate."""

import math
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.utils import broadcast_object_list, gather_object, send_to_device
from tqdm import tqdm

from ..errors import InputError
from .loading import Parts, training_batches
from .optimizers import new_optimizer
from .run import Run
from .schedule import Schedule
from .settings import Settings
from .task import Training


def new_accelerator(settings: Settings) -> Accelerator:
    return Accelerator(
        cpu=not torch.accelerator.is_available(),
        mixed_precision={"float32": "no", "bfloat16": "bf16", "float16": "fp16"}[settings.precision],
        kwargs_handlers=[DistributedDataParallelKwargs(find_unused_parameters=True)],
    )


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


def _merit(row: dict[str, Any]) -> float:
    return -row["mse"] if "mse" in row else row.get("accuracy", -math.inf)


class Trainer:
    def __init__(self, task: Training, settings: Settings, run: Run, accelerator: Accelerator) -> None:
        self.task, self.settings, self.run, self.accelerator = task, settings, run, accelerator
        self.schedule = Schedule(settings, task.order.epoch_steps)
        self.bare_model = task.trained.model.to(accelerator.device).train()
        optimizer = new_optimizer(self.bare_model, task.parameter_groups(), settings)
        self.model, self.optimizer = accelerator.prepare(self.bare_model, optimizer)
        self.step, self.earlier_seconds = 0, 0.0
        self.history: list[dict[str, Any]] = []
        self.losses: list[float] = []  # since the last checkpoint
        self.best: dict[str, Any] | None = None  # a row of the history, and its weights
        if accelerator.process_index:  # dropout and subsets should differ between processes
            torch.manual_seed(settings.seed + accelerator.process_index)

    def restore(self) -> None:
        if not (state := self.run.load_checkpoint()):
            return
        self.bare_model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.step, self.earlier_seconds = state["step"], state["seconds"]
        self.history, self.best = state["history"], state["best"]
        if self.accelerator.scaler and state["scaler"]:
            self.accelerator.scaler.load_state_dict(state["scaler"])
        for random in state["random"][self.accelerator.process_index :][:1]:
            for kind, generators in self._generators().items():
                if kind in random:
                    generators.set_rng_state(random[kind])

    def fit(self, began: float) -> dict[str, Any]:
        """Trains to the end, and returns the saved weights' metrics. `began` is when the clock started."""
        self.began, schedule = began, self.schedule
        bar = tqdm(
            desc="training", total=schedule.steps, initial=self.step, unit=" steps", maxinterval=60,
            disable=not self.accelerator.is_main_process, mininterval=0.1 if sys.stderr.isatty() else 30,
        )  # fmt: skip
        with bar, _deferred_interrupt() as interrupted:
            for parts in training_batches(
                self.task.batcher, self.task.order, range(self.step, schedule.steps)
            ):
                # Clocks and signals differ between processes, so all follow the first.
                progress, stop = broadcast_object_list(
                    [schedule.progress(self.step, self.seconds), interrupted.is_set()]
                )
                if progress >= 1:
                    break
                if self.losses and self.step % schedule.checkpoint_every == 0:
                    row = self._checkpoint(self.task.validate())
                    bar.set_postfix({k: f"{row[k]:.4f}" for k in ("loss", "accuracy", "mse") if k in row})
                if stop:
                    self._checkpoint({})
                    raise KeyboardInterrupt(f"saved step {self.step}; continue with --resume")
                self._update(parts, progress)
                bar.update()
        if self.losses:
            self._checkpoint(self.task.validate())
        if self.best:
            self.bare_model.load_state_dict(self.best["model"])
        if self.accelerator.is_main_process:
            self.run.save_weights(self.bare_model)
        return self.best["row"] if self.best else self.history[-1]

    @property
    def seconds(self) -> float:
        return self.earlier_seconds + time.monotonic() - self.began

    def _generators(self) -> dict[str, Any]:
        device = self.accelerator.device
        return {device.type: torch.get_device_module(device), "cpu": torch}

    def _update(self, parts: Parts, progress: float) -> None:
        accelerator, total = self.accelerator, torch.zeros((), device=self.accelerator.device)
        for group in self.optimizer.param_groups:
            group["lr"] = self.schedule.learning_rate(self.step, progress) * group["share"]
        self.task.enter(progress)
        share = total.new_full((), progress)
        for number, (batch, weight) in enumerate(parts, 1):
            with accelerator.no_sync(self.model) if number < len(parts) else nullcontext():
                loss = self.task.loss(self.model, send_to_device(batch, accelerator.device), share) * weight
                accelerator.backward(loss)
            total += loss.detach()
        norm = accelerator.clip_grad_norm_(self.model.parameters(), self.settings.gradient_clip)
        self.losses.append(accelerator.reduce(total, "mean").item())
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
        now, weights = {"step": self.step, "seconds": round(self.seconds, 1)}, self.bare_model.state_dict()
        row = {**now, "loss": float(np.mean(self.losses or [math.nan])), **metrics}
        if self.losses:
            self.history.append(row)
            self.losses = []
        if (
            metrics
            and self.settings.keep == "best"
            and _merit(row) > _merit(self.best["row"] if self.best else {})
        ):
            self.best = {"row": row, "model": {k: v.to("cpu", copy=True) for k, v in weights.items()}}
        random = gather_object([{kind: own.get_rng_state() for kind, own in self._generators().items()}])
        if self.accelerator.is_main_process:
            scaler = self.accelerator.scaler
            state = {"model": weights, "optimizer": self.optimizer.state_dict(), "random": random}
            state |= {"scaler": scaler and scaler.state_dict(), "history": self.history, "best": self.best}
            self.run.save_checkpoint(now | state)
            self.run.write_metrics(self.history)
        return row
