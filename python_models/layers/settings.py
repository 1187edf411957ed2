"""The settings that the video and image models share."""

from typing import Literal

import msgspec

from ..core.settings import Natural


class SharedSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """Given by keyword only, so that each model's own settings keep their positions."""

    question_only: bool = False  # the baseline that sees no image, video or subtitles
    bert_layers: Natural | Literal["all"] = "all"  # how many of BERT's last layers are trained
    bert_summary: Literal["mean", "cls"] = "mean"  # which of its states stands for a sentence
