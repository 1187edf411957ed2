"""The image models' settings."""

from typing import Literal, NamedTuple

import msgspec

from ..core.settings import Amount, Count, Positive, Probability, Width
from ..layers.settings import SharedSettings

Backbone = Literal["lognet", "mac", "updn"]


class GapVariant(NamedTuple):
    """Which parts of Grounding-based Attention Priors (GAP) a model has."""

    tree: bool = False  # the backbone attends to a parse's phrases
    word_prior: bool = False
    object_prior: bool = False


# The rows of Table 7.3.
GAP_VARIANTS = {
    "none": GapVariant(),
    "words": GapVariant(word_prior=True, object_prior=True),
    "tree": GapVariant(tree=True),
    "visual": GapVariant(tree=True, object_prior=True),
    "linguistic": GapVariant(tree=True, word_prior=True),
    "full": GapVariant(tree=True, word_prior=True, object_prior=True),
}


class ImageSchema(msgspec.Struct, frozen=True):
    """What a model knows of its dataset."""

    words: list[str]
    answers: list[str]
    channels: int  # of a region's features
    decoder: Literal["open", "choice"] = "open"
    grid_side: int = 0  # of the feature map, with the setting `grid`


class ImageConfig(SharedSettings, frozen=True):
    """The settings of an `ImageModel`. The defaults are LOGNet's in the thesis."""

    backbone: Backbone = "lognet"
    dim: Width = 512
    word_dim: Width = 300
    glove: str = "auto"  # a file, `none`, or `auto` for the one in the data folder, if any
    dropout: Probability = 0.15
    boxes: bool = True  # add each region's box to its features
    mask_padding: bool = True  # LOGNet's release attends to a feature file's padding too
    batch_norm: bool = True  # in the classifier
    most_answers: Positive = 4000
    least_uses: Positive = 1  # of an answer in the training data
    hops: Count = 8  # reasoning steps of LOGNet and MAC
    read: Literal["linear", "deep"] = "deep"  # MAC's
    # LOGNet, as in `vrkernels.nn.LOGUnit`:
    form: Literal["thesis", "released"] = "thesis"
    rank: Count = 1
    heads: Count = 2
    layers: Count = 8
    tied_layers: bool = True
    tied_steps: bool = True
    graph_memory: bool = True
    graph_language: bool = True
    binding: bool = True
    binding_memory: bool = True
    # GAP:
    gap: Literal["none", "words", "tree", "visual", "linguistic", "full"] = "none"
    parser: str = ""  # for a split without a file of parses: `spacy:PIPELINE` or `clevr`
    word_prior_weight: Amount = 1.0
    object_prior_weight: Amount = 1.0
    # The thesis's baselines:
    grid: bool = False  # the regions are a feature map's cells, and pass through MAC's convolutional stem
    text: Literal["lstm", "bert"] = "lstm"
    bert: str = "google-bert/bert-base-uncased"
    bert_rate: Amount = 0.2  # its share of the learning rate

    def __post_init__(self) -> None:
        if self.form == "released" and self.heads != 2:
            raise ValueError(f"heads must be 2 in the released form, not {self.heads}")
        if self.gap != "none" and self.question_only:
            raise ValueError(f"gap={self.gap} guides attention, and question_only=true has none")
        if self.gap != "none" and self.text == "bert":
            raise ValueError(f"gap={self.gap} has parses and priors of whole words, so it needs text=lstm")

    @property
    def uses_tree(self) -> bool:
        """Whether the backbone attends to a parse's phrases as well as its words."""
        return GAP_VARIANTS[self.gap].tree

    @property
    def prior_weights(self) -> tuple[float, float]:
        """Of the words' loss and the objects'."""
        variant = GAP_VARIANTS[self.gap]
        return variant.word_prior * self.word_prior_weight, variant.object_prior * self.object_prior_weight
