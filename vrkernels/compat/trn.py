"""A drop-in for the released Temporal Relation Network (TRN)."""

import math

import torch
from torch import Tensor, nn

from ..nn import SubsetSampler
from ..nn.init import Device, Factory, reset_children
from ..ops.arguments import check_int, check_tensor
from ..ops.subset_pool import subset_gather

_SUBSETS = 3
_BOTTLENECK = 256


class RelationModuleMultiScale(nn.Module):
    """The multi-scale Temporal Relation Network of `zhoubolei/TRN-pytorch`, with fixed subsets in evaluation.

    Args:
        img_feature_dim: the width of a frame.
        num_frames: of a video. Up to three subsets are drawn of each size, from all frames down to two.
        num_class: the width of the result.
        device, dtype: of the parameters.
    """

    def __init__(
        self,
        img_feature_dim: int,
        num_frames: int,
        num_class: int,
        *,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        factory = Factory(device=device, dtype=dtype)
        self.img_feature_dim = check_int("img_feature_dim", img_feature_dim, 1)
        self.num_frames = check_int("num_frames", num_frames, 2)
        self.num_class = check_int("num_class", num_class, 1)
        self.scales = list(range(num_frames, 1, -1))
        self.subsample_scales = [min(_SUBSETS, math.comb(num_frames, k)) for k in self.scales]
        self.sampler = SubsetSampler(num_frames, self.scales, _SUBSETS)
        self.fc_fusion_scales = nn.ModuleList(
            nn.Sequential(
                nn.ReLU(),
                nn.Linear(scale * img_feature_dim, _BOTTLENECK, **factory),
                nn.ReLU(),
                nn.Linear(_BOTTLENECK, num_class, **factory),
            )
            for scale in self.scales
        )

    def reset_parameters(self) -> None:
        reset_children(self)

    def forward(self, input: Tensor) -> Tensor:
        """`[B, num_frames, img_feature_dim]` gives `[B, num_class]`."""
        check_tensor("input", input)
        if input.shape[1:] != (self.num_frames, self.img_feature_dim):
            raise ValueError(
                f"input must be [B, num_frames={self.num_frames}, "
                f"img_feature_dim={self.img_feature_dim}], not {list(input.shape)}"
            )
        subsets = self.sampler(input.device)
        scores = []
        for index, block in enumerate(self.fc_fusion_scales):
            rows = subsets[:, index, : self.subsample_scales[index], : self.scales[index]]
            scores.append(block(subset_gather(input, rows).flatten(2)))
        return torch.cat(scores, 1).sum(1)
