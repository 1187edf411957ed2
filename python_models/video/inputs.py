"""What a video model is called with."""

from typing import NamedTuple

from torch import Tensor

from ..core.tokens import Tokens


class VideoBatch(NamedTuple):
    """All that a model sees."""

    question: Tokens  # [B]
    options: Tokens | None = None  # [B, options]
    appearance: Tensor | None = None  # [B, clips, frames, channels], then a feature map's size
    motion: Tensor | None = None  # [B, clips, channels]
    subtitles: Tokens | None = None  # [B]
    option_mask: Tensor | None = None  # [B, options]: False beyond a question's own options
