from collections.abc import Mapping, Sized

import torch
from torch import Tensor, nn

from vrkernels.compat.crn import crn_layout, layers_in_use
from vrkernels.compat.layout import Layout, Part, unused, use_released_layout
from vrkernels.ops.arguments import check_choice, check_int

from ..data.video.questions import Decoder
from ..data.vocabulary import Tokens
from ..video import Hcrn, HcrnConfig, VideoSchema
from ..video.batches import VideoBatch
from .layouts import same_layout, text_layout

DECODERS: dict[str, Decoder] = {
    "action": "choice",
    "transition": "choice",
    "count": "count",
    "frameqa": "open",
    "none": "open",
}
_LEAST_OBJECTS = 4  # fewer leave the release's second CRN without a layer
_MODULES = {
    "feature_aggregation.q_proj": "pool.queries.0",
    "feature_aggregation.v_proj": "pool.rows",
    "feature_aggregation.cat": "pool.join",
    "feature_aggregation.attn": "pool.score",
    "visual_input_unit.sequence_encoder": "visual.levels.1.summarize",
    "visual_input_unit.clip_level_motion_proj": "visual.levels.0.motion",
    "visual_input_unit.video_level_motion_proj": "visual.levels.1.motion",
    "visual_input_unit.appearance_feat_proj": "visual.appearance",
    "visual_input_unit.question_embedding_proj": "visual.question",
    "output_unit.question_proj": "decoder.question",
}


class HCRNNetwork(nn.Module):
    """`HCRNNetwork` of `thaolmk54/hcrn-videoqa`. In evaluation mode, ours uses fixed subsets."""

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
    ) -> None:
        super().__init__()
        check_choice("question_type", question_type, tuple(DECODERS))
        frames = check_int("k_max_frame_level", k_max_frame_level, _LEAST_OBJECTS)
        clips = check_int("k_max_clip_level", k_max_clip_level, _LEAST_OBJECTS)
        self.question_type, decoder = question_type, DECODERS[question_type]
        words = len(vocab["question_answer_token_to_idx" if decoder == "choice" else "question_token_to_idx"])
        answers = len(vocab["answer_token_to_idx"]) if decoder == "open" else 0
        config = HcrnConfig(
            form="released",
            dim=module_dim,
            word_dim=word_dim,
            t=check_int("spl_resolution", spl_resolution, 1),
        )
        shapes = (clips, frames, vision_dim), (clips, vision_dim)
        self.model = Hcrn(config, VideoSchema([""] * words, [""] * answers, decoder, *shapes))
        self.unused = nn.ParameterDict({"softmax_bias": unused(torch.zeros(1))})
        use_released_layout(self, self._layout(frames, clips))

    def _layout(self, frames: int, clips: int) -> Layout:
        decoder, modules = self.model.schema.decoder, dict(_MODULES)
        modules["output_unit.regression" if decoder == "count" else "output_unit.classifier"] = "decoder.mlp"
        if decoder == "choice":
            modules["output_unit.ans_candidates_proj"] = "decoder.option"
        layout = text_layout("linguistic_input_unit", "model.text")
        layout["feature_aggregation.attn.bias"] = Part("unused.softmax_bias")
        for released, ours in modules.items():
            layout |= same_layout(released, f"model.{ours}", self)
        for level, (name, objects) in enumerate((("clip", frames), ("video", clips))):
            for by, n in (("motion", objects), ("question", objects - 2)):
                keys = f"visual_input_unit.{name}_level_{by}_cond.", f"model.visual.levels.{level}.by_{by}"
                layout |= crn_layout(
                    *keys, self.unused, layers_in_use(n, n), self.model.config.dim, by == "question"
                )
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
        schema, device = self.model.schema, question.device
        clips, frames, channels = schema.appearance
        if video_appearance_feat.shape[1:] != schema.appearance:
            raise ValueError(
                f"video_appearance_feat must be [B, k_max_clip_level={clips} clips, k_max_frame_level="
                f"{frames} frames, vision_dim={channels}], not {list(video_appearance_feat.shape)}"
            )
        if video_motion_feat.shape[1:] != schema.motion:
            raise ValueError(
                f"video_motion_feat must be [B, k_max_clip_level={clips} clips, vision_dim={channels}], "
                f"not {list(video_motion_feat.shape)}"
            )
        options = (
            Tokens(ans_candidates, ans_candidates_len.to(device)) if schema.decoder == "choice" else None
        )
        asked = Tokens(question, question_len.to(device))
        scores = self.model(VideoBatch(asked, options, video_appearance_feat, video_motion_feat))
        return scores if options is None else scores.reshape(-1, 1)
