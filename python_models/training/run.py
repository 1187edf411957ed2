"""A run folder: its configuration, weights, checkpoint and metrics."""

import io
import pickle
from pathlib import Path
from typing import Any

import msgspec
import safetensors.torch
import torch
from torch import nn
from torch.utils.tensorboard import SummaryWriter

from ..data.io.files import read_json, write_atomically
from ..errors import InputError
from .settings import Settings

FORMAT_VERSION = 1
SHIPPED = Path(__file__).parent.parent / "pretrained"


class RunConfig(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    model: str
    dataset: str
    command: str  # that started the run
    settings: Settings
    details: dict[str, Any]  # the model's configuration and vocabulary


class _Versioned(msgspec.Struct):
    format_version: int


def _check_version(path: Path, version: Any) -> None:
    if version != FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}; this vrkernels reads {FORMAT_VERSION}")


class Run:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.config = folder / "config.json"
        self.weights = folder / "model.safetensors"
        self.checkpoint = folder / "checkpoint.pt"
        self.metrics = folder / "metrics.jsonl"

    @classmethod
    def find(cls, name: str) -> "Run":
        """A run's folder, or the name of a shipped model."""
        shipped = sorted(path.parent.name for path in SHIPPED.glob("*/config.json"))
        run = cls(Path(name))
        if run.config.exists():
            return run
        if name in shipped:
            return cls(SHIPPED / name)
        raise InputError(f"{name} is neither a run's folder nor a shipped model ({', '.join(shipped)})")

    def write_config(self, config: RunConfig) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        write_atomically(self.config, msgspec.json.format(msgspec.json.encode(config), indent=1) + b"\n")

    def read_config(self) -> RunConfig:
        _check_version(self.config, read_json(self.config, _Versioned).format_version)
        return read_json(self.config, RunConfig)

    def save_weights(self, model: nn.Module) -> None:
        # Copies, because an LSTM on a GPU keeps its weights in one shared buffer.
        state = {k: v.to("cpu", copy=True).contiguous() for k, v in model.state_dict().items()}
        metadata = {"format_version": str(FORMAT_VERSION)}
        write_atomically(self.weights, safetensors.torch.save(state, metadata))

    def load_weights(self, model: nn.Module) -> None:
        if not self.weights.exists():
            raise InputError(f"{self.folder} has not finished training; continue it with --resume")
        try:
            model.load_state_dict(safetensors.torch.load_file(self.weights))
        except (safetensors.SafetensorError, RuntimeError) as error:
            raise InputError(f"{self.weights} is damaged, or not this run's: {error}") from error

    def save_checkpoint(self, state: dict[str, Any]) -> None:
        buffer = io.BytesIO()
        torch.save({"format_version": FORMAT_VERSION, **state}, buffer)
        write_atomically(self.checkpoint, buffer.getvalue())

    def load_checkpoint(self) -> dict[str, Any] | None:
        if not self.checkpoint.exists():
            return None
        try:
            state = torch.load(self.checkpoint, map_location="cpu", weights_only=True)
        except (RuntimeError, EOFError, OSError, pickle.UnpicklingError) as error:
            raise InputError(f"{self.checkpoint} is damaged, or not a checkpoint") from error
        _check_version(self.checkpoint, state.get("format_version") if isinstance(state, dict) else None)
        return state

    def write_metrics(self, history: list[dict[str, Any]]) -> None:
        """As JSON lines, and for TensorBoard, which keeps only the newest copy of a step."""
        write_atomically(self.metrics, msgspec.json.Encoder().encode_lines(history))
        if history:
            with SummaryWriter(self.folder / "tensorboard", purge_step=history[-1]["step"]) as writer:
                row = history[-1]
                scalars = {name: value for name, value in row.items() if name in ("loss", "accuracy", "mse")}
                scalars |= {f"groups/{name}": value for name, value in row.get("groups", {}).items()}
                for name, value in scalars.items():
                    writer.add_scalar(name, value, row["step"])
