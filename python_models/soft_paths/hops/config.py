"""The settings of `form=hops`."""

from typing import Literal

from ..config import Encoder, Few, PathConfig


class HopsConfig(PathConfig, frozen=True, kw_only=True):
    form: Literal["hops"] = "hops"
    guide: Encoder = "lstm"
    length: Few = 4  # nodes on the longest path
