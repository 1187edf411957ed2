"""The loss of each kind of answer."""

import torch.nn.functional as F
from torch import Tensor

from ..config import VideoConfig, VideoSchema


def answer_loss(config: VideoConfig, schema: VideoSchema, scores: Tensor, targets: Tensor) -> Tensor:
    """The batch's mean. An open answer of -1, which the model cannot give, adds nothing."""
    scores = scores.float()
    if schema.decoder == "count":
        return F.mse_loss(scores[:, 0], targets.float())
    if schema.decoder == "choice" and config.choice_loss == "hinge":
        hinges = (1 + scores - scores.gather(1, targets[:, None])).relu()
        # The sum includes the right option against itself, which is always 1 and so is taken off.
        return (hinges.sum(1) - 1).mean()
    return F.cross_entropy(scores, targets, ignore_index=-1, reduction="sum") / len(targets)
