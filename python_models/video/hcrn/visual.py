"""The visual stream: CRNs within each clip, then among the clips."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vrkernels.nn.init import linear

from ...core.errors import InputError
from ...layers.dense import Modulated
from ...layers.lstm import SummaryLstm
from ..inputs import VideoBatch
from .units import relation_unit, subset_sizes

if TYPE_CHECKING:
    from ..config import HcrnConfig, Level, VideoSchema


class RelationLevel(nn.Module):
    """A CRN under motion, then one under the question. All groups of objects go through in one call."""

    def __init__(self, config: HcrnConfig, schema: VideoSchema, name: Level, n: int, queries: int) -> None:
        super().__init__()
        self.n = n
        self.by_motion = self.by_question = self.summarize = None
        if name in config.motion_at:
            channels = schema.motion[1]
            self.summarize = SummaryLstm(channels, config.dim) if name == "video" else None
            self.motion = linear(config.dim if name == "video" else channels, config.dim)
            self.by_motion = relation_unit(config, n, config.motion_form)
            n = len(subset_sizes(config, n))
        if name in config.question_at:
            released = config.form == "released"
            form = "additive" if released else config.question_form
            self.by_question = relation_unit(config, n, form, conditions=queries, gated=released)

    def forward(self, x: Tensor, motion: Tensor | None, queries: Tensor | None) -> Tensor:
        """`x [B, groups * n, rows, dim]` gives one object for each group: `[B, groups, more rows, dim]`.

        `motion` has a row for each group.
        """
        x = x.unflatten(1, (-1, self.n))
        if self.by_motion is not None and motion is not None:
            x = self.by_motion(x, self.motion(motion)[:, :, None])
        if self.by_question is not None and queries is not None:
            x = self.by_question(x, queries[:, None])
        return x.flatten(2, 3)


def _mean_over_options(question: Tensor, offered: Tensor | None) -> Tensor:
    """`[B, 1, dim]`. BERT reads the question of the long form once with each option."""
    if offered is None or question.shape[1] == 1:
        return question.mean(1, keepdim=True)
    weights = offered / offered.sum(1, keepdim=True)
    return weights[:, None].to(question.dtype) @ question


class VisualStream(nn.Module):
    """The hierarchy of `RelationLevel`s, in which each level's groups are the next one's objects."""

    def __init__(self, config: HcrnConfig, schema: VideoSchema) -> None:
        super().__init__()
        clips, frames, channels = schema.appearance[:3]
        if config.levels == 3 and clips % config.sub_videos:
            raise InputError(f"sub_videos={config.sub_videos} must divide the {clips} clips")
        self.depth = config.levels
        self.dual = config.condition_on_options and schema.decoder == "choice"
        self.appearance = linear(channels, config.dim)
        self.question = (
            linear(config.dim, config.dim) if {*config.question_at} & {*config.level_names} else None
        )
        groups = {
            1: [clips],
            1.5: [frames],
            2: [frames, clips],
            3: [frames, clips // config.sub_videos, config.sub_videos],
        }
        self.levels = nn.ModuleList(
            RelationLevel(config, schema, name, n, 1 + self.dual)
            for name, n in zip(config.level_names, groups[config.levels], strict=True)
        )

    def motion_by_level(self, motion: Tensor | None) -> list[Tensor | None]:
        """For each level, `[B, groups, width]`: a clip's own motion, or an LSTM's summary of a group's."""
        found: list[Tensor | None] = []
        levels: Any = self.levels
        clips_a_group = 1
        for depth, level in enumerate(levels):
            if depth or self.depth == 1:  # its objects are clips or sub-videos, and not frames
                clips_a_group *= level.n
            if motion is None or level.summarize is None:
                found.append(motion)
            else:
                groups = motion.unflatten(1, (-1, clips_a_group))
                found.append(level.summarize.last(groups.flatten(0, 1)).unflatten(0, groups.shape[:2]))
        return found

    def forward(
        self, batch: VideoBatch, motions: Sequence[Tensor | None], question: Tensor, options: Tensor | None
    ) -> Tensor:
        """`question [B, 1 or A, dim]` and `options [B, A, dim]` give `[B, 1 or A, rows, dim]`."""
        appearance = batch.appearance
        if appearance is None:
            raise ValueError("this model sees the video, as batch.appearance")
        frames = appearance.flatten(4).mean(4) if appearance.dim() > 4 else appearance
        frames = frames[:, :, frames.shape[2] // 2] if self.depth == 1 else frames.flatten(1, 2)
        x = self.appearance(frames)[:, :, None]
        if self.dual and options is not None:
            queries = torch.stack([question.expand_as(options), options], 2).flatten(0, 1)
            x = x.repeat_interleave(options.shape[1], 0)
            motions = [None if own is None else own.repeat_interleave(options.shape[1], 0) for own in motions]
        else:
            queries = _mean_over_options(question, batch.option_mask)
        conditions = None if self.question is None else self.question(queries)
        for level, motion in zip(self.levels, motions, strict=True):
            x = level(x, motion, conditions)
        # One group is left, the video. With levels=1.5 the clips are left instead, and their mean is taken.
        return x.mean(1).unflatten(0, (appearance.shape[0], -1))


class AttentionPool(nn.Module):
    """The mean of the last CRN's rows, weighted by their relevance to the queries (Eqs. 5.13 to 5.16)."""

    def __init__(self, dim: int, queries: int, dropout: float) -> None:
        super().__init__()
        self.rows = linear(dim, dim, bias=False)
        self.queries = nn.ModuleList(linear(dim, dim, bias=False) for _ in range(queries))
        self.join = Modulated(dim, queries)
        self.score = linear(dim, 1, bias=False)
        self.drop = nn.Dropout(dropout)

    def forward(self, rows: Tensor, *queries: Tensor) -> Tensor:
        """`rows [B, 1 or A, rows, dim]` and queries `[B, 1 or A, dim]` give `[B, A, dim]`."""
        rows = self.drop(rows)
        joined = self.join(
            self.rows(rows), *(layer(q) for layer, q in zip(self.queries, queries, strict=True))
        )
        return torch.einsum("bar,bard->bad", self.score(F.elu(joined))[..., 0].softmax(2), rows)
