"""One training step: forward, backward, clipping and the update. It never waits for the device."""

from contextlib import nullcontext
from typing import Any

import torch
from accelerate.utils import convert_to_fp32
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ..core import processes
from ..core.settings import Settings
from .loading import Parts
from .optimizers import new_optimizer
from .task import Training


def _onednn_has_lstm(dtype: torch.dtype) -> bool:
    """PyTorch hands it an LSTM under autocast without asking, and it then raises."""
    is_there = torch.backends.mkldnn.is_available()
    return is_there and dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def without_onednn() -> Any:
    """A context in which PyTorch runs an LSTM on a CPU as plain products."""
    return torch.backends.mkldnn.flags(False, deterministic=None, allow_tf32=None, fp32_precision=None)


class _InPrecision(nn.Module):
    """Runs a model under autocast, and hands the loss its outputs in float32."""

    def __init__(self, model: Any, device: torch.device, settings: Settings) -> None:
        super().__init__()
        self.model = model
        self.device_type = device.type
        self.dtype = getattr(torch, settings.precision)
        self.keeps_casts = not settings.cuda_graphs  # a graph must cast the weights at each replay
        self.avoids_onednn = device.type == "cpu" and not _onednn_has_lstm(self.dtype)

    def forward(self, *inputs: Any, **options: Any) -> Any:
        with (
            without_onednn() if self.avoids_onednn else nullcontext(),
            torch.autocast(self.device_type, self.dtype, cache_enabled=self.keeps_casts),
        ):
            return convert_to_fp32(self.model(*inputs, **options))


class Step:
    """Owns the optimiser. The task's model must be on `device` already."""

    def __init__(self, task: Training, settings: Settings, device: torch.device) -> None:
        self.task = task
        self.gradient_clip = settings.gradient_clip
        groups = task.family.parameter_groups(task.trained.model)
        self.optimizer = new_optimizer(task.trained.model, groups, settings)
        self.parameters = [weight for group in self.optimizer.param_groups for weight in group["params"]]
        self.scaler = torch.amp.GradScaler(device.type, enabled=settings.precision == "float16")
        self.progress = torch.zeros((), device=device)

        self.model = task.trained.model
        self.without_averaging: Any = nullcontext
        if processes.count() > 1:
            self.model = DistributedDataParallel(self.model, find_unused_parameters=True)
            self.without_averaging = self.model.no_sync
        if settings.compile:
            self.model = torch.compile(self.model)
        if settings.precision != "float32":
            self.model = _InPrecision(self.model, device, settings)

    def set_schedule(self, learning_rate: float, progress: float) -> None:
        """Tensors are filled in place, where a CUDA graph of the step will read them."""
        self.progress.fill_(progress)
        for group in self.optimizer.param_groups:
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(learning_rate * group["share"])
            else:
                group["lr"] = learning_rate * group["share"]

    def __call__(self, parts: Parts) -> Tensor:
        """Gives the loss and the gradient's norm, as two numbers on the device."""
        total = torch.zeros_like(self.progress)
        for number, (batch, weight) in enumerate(parts, 1):
            with self.without_averaging() if number < len(parts) else nullcontext():
                loss = self.task.loss(self.model, batch, self.progress) * weight
                self.scaler.scale(loss).backward()
            total += loss.detach()
        self.scaler.unscale_(self.optimizer)
        norm = nn.utils.clip_grad_norm_(self.parameters, self.gradient_clip)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        return torch.stack([total, norm])

    def state_dict(self) -> dict[str, Any]:
        return {"optimizer": self.optimizer.state_dict(), "scaler": self.scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # How the optimiser runs follows today's device and settings; only its moments are restored.
        groups = self.optimizer.state_dict()["param_groups"]
        self.optimizer.load_state_dict({"state": state["optimizer"]["state"], "param_groups": groups})
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
