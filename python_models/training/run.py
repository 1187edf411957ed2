"""A run folder: its configuration, weights, checkpoint and metrics."""

import hashlib
import io
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
import msgspec
import safetensors.torch
import torch
from torch import Tensor, nn

from ..core.digests import digest
from ..core.errors import InputError, warn
from ..core.files import write_atomically
from ..core.settings import Settings
from ..data.io.files import read_json

FORMAT_VERSION = 3
_READABLE_VERSIONS = 1, 2, 3
_WEIGHTS_VERSION = "1"
Fingerprint = dict[str, str]  # a checksum for each part of a split, such as its questions


class RunConfig(msgspec.Struct, frozen=True, kw_only=True):
    """What `config.json` holds."""

    format_version: int = FORMAT_VERSION
    model: str
    dataset: str
    command: str  # that started the run
    # Format 1 has none of the next six.
    init: str = ""  # the model whose weights it started from
    data: dict[str, Fingerprint] = {}  # of the training and validation splits, by name
    identity: str = ""  # its checkpoints carry it too, so another run's are noticed
    finished: bool = True  # whether the weights are those of the latest checkpoint
    weights_sha256: str = ""
    schema_checksum: str = ""  # of the vocabulary, without which the weights mean something else
    settings: Settings
    details: dict[str, Any]  # the model's configuration and vocabulary


class _Versioned(msgspec.Struct):
    format_version: int


def _check_version(path: Path, version: Any) -> None:
    if version not in _READABLE_VERSIONS:
        raise InputError(f"{path} has format version {version}; this vrkernels reads up to {FORMAT_VERSION}")


def first_not_finite(weights: Mapping[str, Tensor]) -> str | None:
    """The name of the first weight that holds NaN or an infinity."""
    return next((name for name, weight in weights.items() if not weight.isfinite().all()), None)


def copied_to_cpu(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Each in memory of its own: an LSTM on a GPU keeps its weights in one shared buffer."""
    return {name: weight.to("cpu", copy=True).contiguous() for name, weight in weights.items()}


def require_finite_weights(weights: Mapping[str, Tensor], path: Path) -> None:
    if name := first_not_finite(weights):
        raise InputError(f"{path} is damaged: the weight {name} is not finite")


class Run:
    """Reads and writes a run's files. Each is replaced whole, or not at all."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.config = folder / "config.json"
        self.weights = folder / "model.safetensors"
        self.checkpoint = folder / "checkpoint.pt"
        self.metrics = folder / "metrics.jsonl"
        self.files = self.config, self.weights, self.checkpoint, self.metrics

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system frees the lock when its process ends, in whatever way."""
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            held = filelock.FileLock(self.folder / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(
                f"{self.folder} is in use by another training; wait for it, or choose another --out"
            ) from None
        with held:
            yield

    def write_config(self, config: RunConfig) -> None:
        config = msgspec.structs.replace(config, schema_checksum=digest(config.details.get("schema")))
        write_atomically(self.config, msgspec.json.format(msgspec.json.encode(config), indent=1) + b"\n")

    def read_config(self) -> RunConfig:
        _check_version(self.config, read_json(self.config, _Versioned).format_version)
        config = read_json(self.config, RunConfig)
        is_whole = all(isinstance(config.details.get(part), dict) for part in ("config", "schema"))
        if not is_whole or config.schema_checksum not in ("", digest(config.details["schema"])):
            raise InputError(f"{self.config} is damaged: its details are not those that training wrote")
        return config

    def finish(self, config: RunConfig, model: nn.Module) -> None:
        """Saves the weights, and then the configuration that vouches for them."""
        state = copied_to_cpu(model.state_dict())
        content = safetensors.torch.save(state, {"format_version": _WEIGHTS_VERSION})
        write_atomically(self.weights, content)
        checksum = hashlib.sha256(content).hexdigest()
        self.write_config(msgspec.structs.replace(config, finished=True, weights_sha256=checksum))

    def load_weights(self, config: RunConfig, model: nn.Module) -> None:
        """Refuses weights that are damaged or another run's."""
        if not self.weights.exists():
            raise InputError(f"{self.folder} has not finished training; continue it with --resume")
        if not config.finished and (state := self.load_checkpoint(config)):
            # The run was being extended, and a full disk or Ctrl-C stopped that.
            model.load_state_dict((state["best"] or state)["model"])
            warn(
                f"{self.folder} was stopped while it was extended, so its checkpoint of step "
                f"{state['step']:,} is used; finish the run with --resume"
            )
            return
        content = self.weights.read_bytes()
        try:
            weights = safetensors.torch.load(content)
            model.load_state_dict(weights)
        except (safetensors.SafetensorError, RuntimeError, KeyError) as error:
            detail = " ".join(str(error).split())[:300]
            raise InputError(f"{self.weights} is damaged, or not this run's: {detail}") from error
        require_finite_weights(weights, self.weights)
        if config.weights_sha256 not in ("", hashlib.sha256(content).hexdigest()):
            raise InputError(
                f"{self.weights} is damaged, or not this run's: its checksum is not the weights_sha256 of "
                f"{self.config.name}. --resume writes it again from the checkpoint"
            )
        if not config.weights_sha256 and self._checkpoint_disagrees(config, weights):
            raise InputError(
                f"{self.weights} is older than the run's checkpoint, or damaged; finish the run with --resume"
            )

    def _checkpoint_disagrees(self, config: RunConfig, weights: Mapping[str, Tensor]) -> bool:
        """In format 1, only a sound checkpoint can vouch for the weights."""
        with suppress(InputError):
            if state := self.load_checkpoint(config):
                latest = (state["best"] or state)["model"]
                return not all(name in latest and own.equal(latest[name]) for name, own in weights.items())
        return False

    def save_checkpoint(self, config: RunConfig, state: dict[str, Any]) -> None:
        buffer = io.BytesIO()
        torch.save({"format_version": FORMAT_VERSION, "identity": config.identity, **state}, buffer)
        write_atomically(self.checkpoint, buffer.getvalue())

    def load_checkpoint(self, config: RunConfig) -> dict[str, Any] | None:
        """None if there is none yet."""
        if not self.checkpoint.exists():
            return None
        try:
            # PyTorch writes checksums, and never reads them.
            with zipfile.ZipFile(self.checkpoint) as archive:
                if archive.testzip():
                    raise zipfile.BadZipFile
            state = torch.load(self.checkpoint, map_location="cpu", weights_only=True)
            version = state["format_version"]
            weights = state["model"]
        except MemoryError:
            raise
        except Exception as error:  # a damaged archive can raise nearly anything
            raise InputError(f"{self.checkpoint} is damaged, or not a checkpoint") from error
        _check_version(self.checkpoint, version)
        if state.get("identity", "") != config.identity:
            raise InputError(f"{self.checkpoint} is another run's checkpoint")
        require_finite_weights(weights, self.checkpoint)
        return state

    def write_metrics(self, history: list[dict[str, Any]]) -> None:
        """As JSON lines, and for TensorBoard, which keeps only the newest copy of a step."""
        from torch.utils.tensorboard import SummaryWriter  # slow to import, and answering never needs it

        write_atomically(self.metrics, msgspec.json.Encoder().encode_lines(history))
        row = history[-1]
        scalars = {name: value for name, value in row.items() if name in ("loss", "accuracy", "mse")}
        scalars |= {f"groups/{name}": value for name, value in row.get("groups", {}).items()}
        with (
            suppress(UnicodeError),  # TensorBoard alone cannot write to a path that is not UTF-8
            SummaryWriter(self.folder / "tensorboard", purge_step=row["step"]) as writer,
        ):
            for name, value in scalars.items():
                writer.add_scalar(name, value, row["step"])
