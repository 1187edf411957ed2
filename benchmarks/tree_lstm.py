"""The TreeLSTM as a plain recursion: the definition that the batched one is tested and timed against."""

import torch
import torch.nn.functional as F
from torch import Tensor

from python_models.data.image.trees import Tree
from python_models.image.tree_lstm import TreeLstm


def by_recursion(module: TreeLstm, words: Tensor, tree: Tree) -> Tensor:
    """Every node's state, in the tree's own order."""
    families, states, inputs = tree.children(), {}, words.unbind()
    from_word, from_children = module.from_word.flatten(0, 1), module.from_children.flatten(0, 1)

    def visit(node: int) -> tuple[Tensor, Tensor]:
        if node < tree.words:
            gates, kept = F.linear(inputs[node], from_word, module.bias), words.new_zeros(())
        else:
            hidden, cells = map(torch.stack, zip(*map(visit, families[node - tree.words]), strict=True))
            gates = F.linear(hidden.sum(0), from_children, module.bias)
            kept = (F.linear(hidden, module.forget, module.forget_bias).sigmoid() * cells).sum(0)
        admit, emit, candidate = gates.chunk(3)
        cell = admit.sigmoid() * candidate.tanh() + kept
        states[node] = emit.sigmoid() * cell.tanh()
        return states[node], cell

    visit(len(tree.spans) - 1)
    return torch.stack([states[node] for node in range(len(states))])
