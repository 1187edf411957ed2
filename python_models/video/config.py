"""The video models' settings."""

from typing import Annotated, Any, Literal, cast

import msgspec

from ..core.answers import Decoder
from ..core.settings import Amount, Count, Positive, Probability, Width
from ..layers.settings import SharedSettings

Level = Literal["clip", "video"]
Form = Literal["additive", "multiplicative", "sequential", "sequential-additive"]


class VideoSchema(msgspec.Struct, frozen=True):
    """What a model knows of its dataset."""

    words: list[str]
    answers: list[str]
    decoder: Decoder
    appearance: tuple[int, ...] = ()  # clips, frames and channels, then a feature map's size
    motion: tuple[int, ...] = ()  # clips and channels


class VideoConfig(SharedSettings, frozen=True):
    """The settings that every video model has."""

    subtitle_words = cast(Any, "all")  # a setting only of a model that reads subtitles

    task: str = ""  # of TGIF-QA or the built-in data; found from the files if there is just one
    dim: Width = 512
    word_dim: Width = 300
    glove: str = "auto"  # a file, `none`, or `auto` for the one in the data folder, if any
    text: Literal["lstm", "bert"] = "lstm"
    bert: str = "google-bert/bert-base-uncased"
    bert_rate: Amount = 0.2  # its share of the learning rate
    dropout: Probability = 0.15
    most_answers: Positive = 4000
    choice_loss: Literal["hinge", "cross-entropy"] = "hinge"
    timestamps: bool = False  # keep only the subtitles within a question's span

    @property
    def inputs(self) -> set[str]:
        """Which of `appearance`, `motion` and `subtitles` the model reads."""
        return set() if self.question_only else {"appearance"}


class HcrnConfig(VideoConfig, frozen=True):
    """The settings of `Hcrn`. The defaults are the thesis's, for short videos."""

    # `released` is what the authors' code computes: gated CRNs, and other pooling and decoding.
    form: Literal["thesis", "released"] = "thesis"
    streams: tuple[Literal["visual", "subtitles"], ...] = ("visual",)
    levels: float = 2  # 1 relates key frames, 1.5 pools the clips' relations, and 3 has sub-videos
    sub_videos: Count = 4
    k_max: Count | Literal["n-1", "n/2"] = "n-1"  # the largest subset
    only_k_max: bool = False
    t: Width = 2  # subsets of each size
    sampling: Literal["direct", "superset"] = "direct"  # the second lists all subsets first, like TRN
    motion_at: tuple[Level, ...] = ("clip", "video")
    question_at: tuple[Level, ...] = ("clip", "video")
    motion_form: Form = "additive"
    question_form: Form = "multiplicative"  # in the thesis's form
    condition_on_options: bool = False  # dual conditioning, which runs the stream for each option
    subtitle_form: Form = "sequential"
    segments: Annotated[int, msgspec.Meta(ge=2, le=256)] = 6
    preselect: bool = True
    relations: bool = True  # False gives the baselines of Table 5.4, which pool each stream without a CRN
    subtitle_words: Positive | Literal["all"] = "all"  # only the first so many are read; with BERT, pieces

    def __post_init__(self) -> None:
        if self.levels not in (1, 1.5, 2, 3):
            raise ValueError(f"levels must be 1, 1.5, 2 or 3, not {self.levels}")
        if self.text == "bert" and self.bert_summary == "cls" and "subtitles" in self.inputs:
            raise ValueError(
                "bert_summary=cls cannot tell apart the question, option and subtitles of one string"
            )

    @property
    def inputs(self) -> set[str]:
        if self.question_only:
            return set()
        inputs = {"subtitles"} if "subtitles" in self.streams else set()
        if "visual" in self.streams:
            inputs.add("appearance")
            if self.relations and set(self.motion_at) & set(self.level_names):
                inputs.add("motion")
        return inputs

    @property
    def level_names(self) -> list[Level]:
        """From the bottom up. A `clip` level relates frames, and a `video` level clips or sub-videos."""
        names: dict[float, list[Level]] = {1: ["video"], 1.5: ["clip"], 2: ["clip", "video"]}
        return names.get(self.levels, ["clip", "video", "video"])


class ClipRnConfig(VideoConfig, frozen=True):
    """The settings of `ClipRnMac`. The defaults are the thesis's."""

    # The baselines of Table 4.2 relate middle frames (`trn`), average them, or take one.
    video: Literal["cliprn", "trn", "average", "frame"] = "cliprn"
    reasoning: Literal["mac", "mlp"] = "mac"
    mac_steps: Count = 12
    read: Literal["linear", "deep"] = "linear"
    t: Width = 3  # subsets of each size
    frame_pooling: Literal["mean", "max"] = "mean"  # over a feature map, for the attention among frames
