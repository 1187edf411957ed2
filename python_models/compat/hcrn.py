"""The drop-in for the authors' HCRN."""

from collections.abc import Mapping, Sized
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from vrkernels.compat.crn import crn_layout, layers_in_use, relate
from vrkernels.compat.layout import Layout, Part, unused
from vrkernels.compat.released import ReleasedModule
from vrkernels.ops.arguments import check_choice, check_int

from ..core.tokens import Tokens
from ..layers.habits import Device
from ..video.hcrn.model import Hcrn
from ..video.inputs import VideoBatch
from . import settings
from .layouts import same_layout, text_layout

DECODERS = {
    "action": "choice",
    "transition": "choice",
    "count": "count",
    "frameqa": "open",
    "none": "open",
}
_LEAST_OBJECTS = 4  # fewer leave the release's second CRN without a layer
_LEAST_GIVEN = 3  # fewer leave it without an object
# Our name for each of the release's modules.
_POOLING = {"q_proj": "queries.0", "v_proj": "rows", "cat": "join", "attn": "score"}
_PROJECTIONS = {
    "sequence_encoder": "levels.1.summarize",
    "clip_level_motion_proj": "levels.0.motion",
    "video_level_motion_proj": "levels.1.motion",
    "appearance_feat_proj": "appearance",
    "question_embedding_proj": "question",
}
_OUTPUT_UNITS = {
    "choice": {"question_proj": "question", "ans_candidates_proj": "option", "classifier": "mlp"},
    "count": {"question_proj": "question", "regression": "mlp"},
    "open": {"question_proj": "question", "classifier": "mlp"},
}


def _released_crn(level: str, condition: str) -> str:
    return f"visual_input_unit.{level}_level_{condition}_cond."


class HCRNNetwork(ReleasedModule):
    """The Hierarchical Conditional Relation Network of `thaolmk54/hcrn-videoqa`, for questions on videos.

    In evaluation mode, ours uses fixed subsets.

    Args:
        vision_dim: the width of the appearance and motion features.
        module_dim: the width inside the model.
        word_dim: the width of a word vector.
        k_max_frame_level: the most frames in a clip, at least four.
        k_max_clip_level: the most clips in a video, at least four.
        spl_resolution: subsets drawn for each size.
        vocab: the release's `*_token_to_idx` tables, of which only the lengths matter.
        question_type: `action` or `transition` (multiple choice), `count`, or `frameqa` or `none`
            (open-ended).
    """

    def __init__(
        self,
        vision_dim: int,
        module_dim: int,
        word_dim: int,
        k_max_frame_level: int,
        k_max_clip_level: int,
        spl_resolution: int,
        vocab: Mapping[str, Sized],
        question_type: str,
        *,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_choice("question_type", question_type, tuple(DECODERS))
        frames = check_int("k_max_frame_level", k_max_frame_level, _LEAST_OBJECTS)
        clips = check_int("k_max_clip_level", k_max_clip_level, _LEAST_OBJECTS)
        self.question_type = question_type
        decoder = DECODERS[question_type]
        words = len(vocab["question_answer_token_to_idx" if decoder == "choice" else "question_token_to_idx"])
        answers = len(vocab["answer_token_to_idx"]) if decoder == "open" else 0
        config = settings.hcrn_config(
            check_int("module_dim", module_dim, 1),
            check_int("word_dim", word_dim, 1),
            check_int("spl_resolution", spl_resolution, 1),
        )
        shapes = {"appearance": (clips, frames, vision_dim), "motion": (clips, vision_dim)}
        self.model = Hcrn(config, settings.schema(words, answers, decoder, **shapes))
        self.unused = nn.ParameterDict({"softmax_bias": unused(torch.zeros(1))})
        self.use_released_layout(
            {
                **same_layout("feature_aggregation", "model.pool", _POOLING, self),
                "feature_aggregation.attn.bias": Part("unused.softmax_bias"),
                **text_layout("linguistic_input_unit", "model.text"),
                **self._relations_layout(frames, clips, module_dim),
                **same_layout("visual_input_unit", "model.visual", _PROJECTIONS, self),
                **same_layout("output_unit", "model.decoder", _OUTPUT_UNITS[decoder], self),
            }
        )
        self.to(device=device, dtype=dtype)

    def _relations_layout(self, frames: int, clips: int, dim: int) -> Layout:
        layout: Layout = {}
        for level, (name, objects) in enumerate((("clip", frames), ("video", clips))):
            # The first CRN gives the second an object for each size, which is two fewer than it took.
            for condition, count in (("motion", objects), ("question", objects - 2)):
                released = _released_crn(name, condition)
                ours = f"model.visual.levels.{level}.by_{condition}"
                layers = layers_in_use(count, count)
                layout |= crn_layout(released, ours, self.unused, layers, dim, gated=condition == "question")
        return layout

    def forward(
        self,
        ans_candidates: Tensor,
        ans_candidates_len: Tensor,
        video_appearance_feat: Tensor,
        video_motion_feat: Tensor,
        question: Tensor,
        question_len: Tensor,
    ) -> Tensor:
        """`[5B, 1]` in multiple choice, `[B, 1]` for counts, and otherwise `[B, answers]`."""
        schema = self.model.schema
        device = question.device
        self._check_video(video_appearance_feat, video_motion_feat)
        options = (
            Tokens(ans_candidates, ans_candidates_len.to(device)) if schema.decoder == "choice" else None
        )
        asked = Tokens(question, question_len.to(device))
        batch = VideoBatch(asked, options, video_appearance_feat, video_motion_feat)
        if video_appearance_feat.shape[1:] == schema.appearance:
            scores = self.model(batch)
        else:
            scores = self.model(batch, partial(self._see_fewer, video_appearance_feat, video_motion_feat))
        return scores if options is None else scores.reshape(-1, 1)

    def _check_video(self, appearance: Tensor, motion: Tensor) -> None:
        most_clips, most_frames, channels = self.model.schema.appearance
        if not (
            appearance.shape[3:] == (channels,)
            and _LEAST_GIVEN <= appearance.shape[1] <= most_clips
            and _LEAST_GIVEN <= appearance.shape[2] <= most_frames
        ):
            raise ValueError(
                f"video_appearance_feat must be [B, {_LEAST_GIVEN} to k_max_clip_level={most_clips} clips, "
                f"{_LEAST_GIVEN} to k_max_frame_level={most_frames} frames, vision_dim={channels}], "
                f"not {list(appearance.shape)}"
            )
        if motion.shape[1:] != (appearance.shape[1], channels):
            raise ValueError(
                f"video_motion_feat must be [B, {appearance.shape[1]} clips, vision_dim={channels}], "
                f"not {list(motion.shape)}"
            )

    def _see_fewer(self, appearance: Tensor, motion: Tensor, question: Tensor) -> Tensor:
        """The visual stream for fewer clips or frames than configured, which take other layers of a CRN."""
        visual: Any = self.model.visual
        by_question = visual.question(question)[:, None]
        motions = motion, visual.levels[1].summarize.last(motion)[:, None]
        x = visual.appearance(appearance)[:, :, :, None]  # [B, groups, objects, rows, dim]
        for name, level, moving in zip(("clip", "video"), visual.levels, motions, strict=True):
            conditions = {"motion": level.motion(moving)[:, :, None], "question": by_question}
            for condition, cond in conditions.items():
                unit = getattr(level, f"by_{condition}")
                prefix = _released_crn(name, condition)
                x = relate(unit, x, cond, unit.sampler.n, self.model.config.t, self.unused, prefix)
            x = x.flatten(2, 3)[:, None]  # the groups are the next level's objects
        return x[:, 0]
