"""What a model is given."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only


class Alike(NamedTuple):
    """The C classes of nodes that no word of a row's question can tell apart."""

    classes: Tensor  # [B, N]: each node's
    samples: Tensor  # [B, C]: a node of each


class Labels(NamedTuple):
    """The names and values of one's own graphs, as text. A is the number of `Schema.labels`."""

    answers: Tensor  # [B, N, A, longest list]: each label's number as an answer, padded with -1
    kinds: Tensor  # [B, S]: 0 for a plain word, or 1 + the attribute whose label it spells
    matches: Tensor  # [B, S, N, A]: 1 where a word spells that label of that node
    alike: Alike | None = None  # if given, `matches` has its classes in place of the nodes


class Wording(NamedTuple):
    """Questions without their graphs."""

    words: Tensor  # [B, S], padded with zeros
    labels: None = None


class Pictures(NamedTuple):
    pixels: Tensor  # [B, 3, height, width], uint8
    boxes: Tensor  # [B, N, 4]: left, top, right and bottom, as shares of the image


class GraphBatch(NamedTuple):
    words: Tensor  # [B, S], padded with zeros
    nodes: Tensor  # [B, N, values], multi-hot
    age: Tensor  # [B, N], in frames before the question's
    positions: Tensor  # [B, N, 2]
    relations: Tensor  # [B, N, N, relations], from and to; `form=hops` reads `edges` instead
    mask: Tensor  # [B, N]
    options: Tensor  # [B, options, values], multi-hot
    option_mask: Tensor  # [B, options]
    labels: Labels | None = None
    pictures: Pictures | None = None
    # Of one's own graphs, [B, E, 3]: from, to, and the relation, which is -1 in padding. One row serves all.
    edges: Tensor | None = None

    def to(self, device: torch.device | str) -> "GraphBatch":
        return tree_map_only(Tensor, lambda tensor: tensor.to(device), self)
