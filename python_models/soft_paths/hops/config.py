"""The settings of `form=hops`."""

from typing import Annotated, Literal

import msgspec

from ...core.settings import Amount, Width
from ..config import Encoder, Few, PathConfig


class HopsConfig(PathConfig, frozen=True, kw_only=True):
    """The last three defaults are those of a run that did not record them. A new run has the preset's."""

    form: Literal["hops"] = "hops"
    guide: Encoder = "lstm"
    length: Few = 4  # nodes on the longest path
    deepens: bool = False  # whether a new run raises `length`, up to 5, to what its questions need
    definite: bool = False  # whether answering takes each choice fully, as a large graph needs
    move_cost: Amount = 0.0  # of each hop, and of following more than one kind of edge in it


class KnowledgeConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """On a graph of triples, whose nodes have no attributes to filter by."""

    guide = "lstm"

    form: Literal["hops"] = "hops"
    word_dim: Width = 64
    guide_dim: Width = 96  # each way
    length: Annotated[int, msgspec.Meta(ge=2, le=16)] = 5  # nodes on the longest path
