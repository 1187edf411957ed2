"""The zoo's models with random batches, by default at the papers' sizes."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from accelerate.utils import send_to_device
from torch import Tensor, nn

from python_models.core.tokens import Tokens
from python_models.image.config import ImageConfig, ImageSchema
from python_models.image.inputs import ImageBatch, ImageTargets
from python_models.image.model import ImageModel
from python_models.soft_paths import SoftPathConfig, SoftPathModel
from python_models.soft_paths.answers import Targets
from python_models.soft_paths.inputs import GraphBatch
from python_models.soft_paths.schema import Schema
from python_models.video.cliprn import ClipRnMac
from python_models.video.config import ClipRnConfig, HcrnConfig, VideoSchema
from python_models.video.hcrn import Hcrn
from python_models.video.inputs import VideoBatch
from python_models.video.task.loss import answer_loss


class Workload(NamedTuple):
    model: nn.Module
    batch: Any
    targets: Any
    criterion: Callable[[Any, Any], Tensor]  # of the model's output and the targets

    def loss(self) -> Tensor:
        return self.criterion(self.model(self.batch), self.targets)

    def to(self, device: torch.device) -> "Workload":
        batch, targets = send_to_device((self.batch, self.targets), device)
        return Workload(self.model.to(device), batch, targets, self.criterion)


def _names(count: int) -> list[str]:
    return [str(number) for number in range(count)]


def _question(B: int, S: int, words: int) -> Tokens:
    return Tokens(torch.randint(2, words, (B, S)), torch.full((B,), S))


def video(config: HcrnConfig | ClipRnConfig, B: int = 32, clips: int = 8, channels: int = 2048) -> Workload:
    """Open-ended questions of 15 words about clips of 16 frames."""
    schema = VideoSchema(_names(4000), _names(1500), "open", (clips, 16, channels), (clips, channels))
    model = Hcrn(config, schema) if isinstance(config, HcrnConfig) else ClipRnMac(config, schema)
    batch = VideoBatch(
        _question(B, 15, 4000), None, torch.rand(B, *schema.appearance), torch.rand(B, *schema.motion)
    )
    return Workload(model, batch, torch.randint(1500, (B,)), partial(answer_loss, config, schema))


def image(config: ImageConfig, B: int = 64, N: int = 14, S: int = 30, channels: int = 2048) -> Workload:
    model = ImageModel(config, ImageSchema(_names(100), _names(28), channels))
    batch = ImageBatch(_question(B, S, 100), torch.rand(B, N, channels), torch.rand(B, N, 7))
    return Workload(model, batch, ImageTargets(torch.randint(28, (B,))), model.loss)


def soft_paths(config: SoftPathConfig, B: int = 32, N: int = 100) -> Workload:
    """Graphs with CLEVR's 15 attribute values and 4 relations, and questions of 20 words."""
    attributes = {name: _names(count) for name, count in zip("abcd", (8, 3, 2, 2), strict=True)}
    schema = Schema(_names(100), attributes, list(attributes), _names(4), [*_names(11), "yes", "no"], 1)
    nodes = torch.cat([torch.eye(len(v))[torch.randint(len(v), (B, N))] for v in attributes.values()], -1)
    batch = GraphBatch(
        _question(B, 20, 100).ids, nodes, torch.zeros(B, N, dtype=torch.int64), torch.rand(B, N, 2),
        torch.rand(B, N, N, 4).round(), torch.ones(B, N, dtype=torch.bool),
        torch.zeros(B, 0, nodes.shape[2]), torch.zeros(B, 0, dtype=torch.bool),
    )  # fmt: skip

    def criterion(out: Any, targets: Targets) -> Tensor:
        return out.penalty - (out.prediction.likelihood(targets) + 1e-6).log().mean()

    targets = Targets(torch.randint(11, (B,)), torch.full((B, 2), torch.nan))
    return Workload(SoftPathModel(config, schema), batch, targets, criterion)
