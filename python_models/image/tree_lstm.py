"""The child-sum TreeLSTM (Tai et al., ACL 2015), one level of all the batch's trees at a time."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from vrkernels.nn.init import reset_weights, xavier, zeros
from vrkernels.ops.dense import dense

from ..core.trees import Tree
from ..layers.text import Text


class Level(NamedTuple):
    """The phrases of one height."""

    size: int
    children: Tensor  # as places among the nodes of all lower levels
    parents: Tensor  # of each child, within this level


def _phrases_by_height(trees: Sequence[Tree]) -> list[list[tuple[int, int, list[int]]]]:
    """From the lowest up: each phrase's tree, its node in that tree, and its children there."""
    by_height = defaultdict(list)
    for row, tree in enumerate(trees):
        heights = [0] * tree.words
        for node, children in enumerate(tree.children(), tree.words):
            heights.append(1 + max(heights[child] for child in children))
            by_height[heights[node]].append((row, node, children))
    return [by_height[height] for height in sorted(by_height)]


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
        most_nodes = max(tree.words + len(tree.phrases) for tree in trees)
        spans = np.zeros((len(trees), most_nodes, 2), np.int64)
        for row, tree in enumerate(trees):
            own_spans = tree.spans
            spans[row, : len(own_spans)] = own_spans

        # All the trees' nodes are numbered in the order of their computation: the words, then each level.
        places = np.zeros((len(trees), most_nodes), np.int64)
        rows, words = np.nonzero(np.arange(width) < np.array([tree.words for tree in trees])[:, None])
        numbered = len(rows)
        places[rows, words] = np.arange(numbered)
        levels = []
        for phrases in _phrases_by_height(trees):
            owners, nodes, families = zip(*phrases, strict=True)
            parents = np.repeat(np.arange(len(phrases)), [len(family) for family in families])
            children = places[np.array(owners)[parents], list(itertools.chain(*families))]
            levels.append(Level(len(phrases), torch.from_numpy(children), torch.from_numpy(parents)))
            places[owners, nodes] = numbered + np.arange(len(phrases))
            numbered += len(phrases)

        roots = [places[row, tree.words + len(tree.phrases) - 1] for row, tree in enumerate(trees)]
        leaves = torch.from_numpy(rows * width + words)
        return cls(leaves, levels, torch.from_numpy(places), torch.tensor(roots), torch.from_numpy(spans))


class TreeLstm(nn.Module):
    """Eqs. 7.6 to 7.11. Only leaves have inputs, so the forget gate has no weight for them."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.from_word = xavier(3, dim, dim)
        self.from_children = xavier(3, dim, dim)
        self.bias = zeros(3 * dim)
        self.forget = xavier(dim, dim)
        self.forget_bias = nn.Parameter(torch.ones(dim))

    def reset_parameters(self) -> None:
        reset_weights(self.from_word, self.from_children, self.forget)
        nn.init.zeros_(self.bias)
        nn.init.ones_(self.forget_bias)

    def _cell(self, x: Tensor, weight: Tensor, kept: Tensor | float) -> tuple[Tensor, Tensor]:
        """The hidden state and the cell. `kept` is what the forget gates left of the children's cells."""
        input_gate, output_gate, candidate = dense(x, weight.flatten(0, 1), self.bias).chunk(3, -1)
        cell = input_gate.sigmoid() * candidate.tanh() + kept
        return output_gate.sigmoid() * cell.tanh(), cell

    def forward(self, words: Tensor, forest: Forest) -> Text:
        """`words [B, S, dim]` give every node as a linguistic entity, and the root as the summary."""
        hidden, cells = self._cell(words.flatten(0, 1).index_select(0, forest.leaves), self.from_word, 0.0)
        for size, children, parents in forest.levels:
            below = hidden.index_select(0, children)
            blank = hidden.new_zeros(size, hidden.shape[1])
            kept = dense(below, self.forget, self.forget_bias).sigmoid() * cells.index_select(0, children)
            kept_sum = blank.to(kept.dtype).index_add(0, parents, kept)
            below_sum = blank.index_add(0, parents, below)
            level_hidden, level_cells = self._cell(below_sum, self.from_children, kept_sum)
            hidden = torch.cat([hidden, level_hidden])
            cells = torch.cat([cells, level_cells])
        entities = hidden.index_select(0, forest.nodes.flatten()).unflatten(0, forest.nodes.shape)
        return Text(entities, hidden.index_select(0, forest.roots), forest.spans[..., 1] > 0)
