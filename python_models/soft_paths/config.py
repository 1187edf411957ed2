"""The settings that every form of the soft-path model has."""

from typing import Annotated, Literal

import msgspec

from ..core.settings import Amount, Probability, Width

Few = Annotated[int, msgspec.Meta(ge=1, le=16)]
Head = Literal["query", "exist", "count", "compare", "verify", "point", "choice", "learned"]
Encoder = Literal["lstm", "conv"]


class PathConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """What the graph, the heads and the baselines read. Each form's config adds its own settings."""

    # These are constants, except in a form that has a setting of the same name.
    guide = "lstm"
    paths = 1
    destinations = "sigmoid"
    definite = False

    form: str
    word_dim: Width = 32
    guide_dim: Width = 48  # each way
    heads: tuple[Head, ...] = ("query", "exist", "count", "compare")
    likeness: bool = True  # join the nodes that share an attribute's value
    compass: bool = False  # add left, right, above and below edges from the nodes' positions
    # A CNN's features of each node's box and each pair's, `added` to the annotations or `alone`.
    image_features: Literal["none", "added", "alone"] = "none"

    slot_penalty: Amount = 0.05  # keeps words from committing early to a slot, or to an operation
    gate_penalty: Amount = 0.1
    # The share of training after which same-attribute edges and the exist head appear. Each answers
    # most comparisons with one path, and a model that finds this first may never learn the rest.
    shortcuts_from: Probability = 0.0

    # The paper's two baselines: the question with all the `nodes`, and the question alone.
    reasoning: Literal["paths", "nodes"] = "paths"
    question_only: bool = False

    # Of the data:
    everyday: Annotated[int, msgspec.Meta(ge=0, le=100)] = 0  # generated questions for each CLEVR scene
    most_relations: Width | Literal["all"] = "all"  # flags of an edge; the rarest relations share the last

    @property
    def follows_paths(self) -> bool:
        return self.reasoning == "paths" and not self.question_only
