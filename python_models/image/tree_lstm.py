"""The child-sum TreeLSTM (Tai et al., ACL 2015), one level of all the batch's trees at a time."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from vrkernels.nn.init import xavier, zeros
from vrkernels.ops.dense import dense

from ..layers.text import Text

if TYPE_CHECKING:
    from ..data.image.trees import Tree


class Level(NamedTuple):
    """The phrases of one height."""

    size: int
    children: Tensor  # as places among the nodes of all lower levels
    parents: Tensor  # of each child, within this level


class Forest(NamedTuple):
    """A batch's parse trees, with their phrases grouped by height so that a level is one product."""

    leaves: Tensor  # the real words, as places in [B * S]
    levels: list[Level]
    nodes: Tensor  # [B, T]: each tree's nodes, as places among those of all levels
    roots: Tensor  # [B]
    spans: Tensor  # [B, T, 2]; padding has no words

    @classmethod
    def of(cls, trees: Sequence[Tree], width: int) -> Forest:
        """`width` is that of the padded words."""
        nodes = np.zeros((len(trees), max(tree.words + len(tree.phrases) for tree in trees)), np.int64)
        spans = np.zeros((*nodes.shape, 2), np.int64)
        by_height = defaultdict(list)
        for row, tree in enumerate(trees):
            heights = [0] * tree.words
            for children in tree.children():
                heights.append(1 + max(heights[child] for child in children))
                by_height[heights[-1]].append((row, len(heights) - 1, children))
            spans[row, : len(heights)] = tree.spans
        rows, words = np.nonzero(np.arange(width) < np.array([tree.words for tree in trees])[:, None])
        count = len(rows)
        nodes[rows, words] = np.arange(count)
        levels = []
        for height in sorted(by_height):
            owners, own, families = zip(*by_height[height], strict=True)
            parents = np.repeat(np.arange(len(own)), [*map(len, families)])
            below = nodes[np.array(owners)[parents], [*itertools.chain(*families)]]
            levels.append(Level(len(own), torch.from_numpy(below), torch.from_numpy(parents)))
            nodes[owners, own] = np.arange(count, count := count + len(own))
        roots = [nodes[row, tree.words + len(tree.phrases) - 1] for row, tree in enumerate(trees)]
        leaves = torch.from_numpy(rows * width + words)
        return cls(leaves, levels, torch.from_numpy(nodes), torch.tensor(roots), torch.from_numpy(spans))


class TreeLstm(nn.Module):
    """Eqs. 7.6 to 7.11. Only leaves have inputs, so the forget gate has no weight for them."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.from_word = xavier(3, dim, dim)
        self.from_children = xavier(3, dim, dim)
        self.bias = zeros(3 * dim)
        self.forget = xavier(dim, dim)
        self.forget_bias = nn.Parameter(torch.ones(dim))

    def _cell(self, x: Tensor, weight: Tensor, kept: Tensor | float) -> tuple[Tensor, Tensor]:
        admit, emit, candidate = dense(x, weight.flatten(0, 1), self.bias).chunk(3, -1)
        cell = admit.sigmoid() * candidate.tanh() + kept
        return emit.sigmoid() * cell.tanh(), cell

    def forward(self, words: Tensor, forest: Forest) -> Text:
        """`words [B, S, dim]` give every node as a linguistic entity, and the root as the summary."""
        hidden, cells = self._cell(words.flatten(0, 1).index_select(0, forest.leaves), self.from_word, 0.0)
        for size, children, parents in forest.levels:
            below = hidden.index_select(0, children)
            total = hidden.new_zeros(size, hidden.shape[1])
            kept = dense(below, self.forget, self.forget_bias).sigmoid() * cells.index_select(0, children)
            kept = total.to(kept.dtype).index_add(0, parents, kept)
            new = self._cell(total.index_add(0, parents, below), self.from_children, kept)
            hidden = torch.cat([hidden, new[0]])
            cells = torch.cat([cells, new[1]])
        entities = hidden.index_select(0, forest.nodes.flatten()).unflatten(0, forest.nodes.shape)
        return Text(entities, hidden.index_select(0, forest.roots), forest.spans[..., 1] > 0)
