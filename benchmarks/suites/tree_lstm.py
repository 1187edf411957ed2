"""The batched TreeLSTM against a plain recursion, which is also its definition in the tests."""

import random

import torch
import torch.nn.functional as F
from accelerate.utils import send_to_device
from torch import Tensor

from python_models.core.trees import Tree
from python_models.data.image.trees import fit_parse
from python_models.image.tree_lstm import Forest, TreeLstm

from . import Bench, Rows


def by_recursion(module: TreeLstm, words: Tensor, tree: Tree) -> Tensor:
    """Every node's state, in the tree's own order."""
    families = tree.children()
    states = {}
    inputs = words.unbind()
    from_word = module.from_word.flatten(0, 1)
    from_children = module.from_children.flatten(0, 1)

    def visit(node: int) -> tuple[Tensor, Tensor]:
        if node < tree.words:
            gates = F.linear(inputs[node], from_word, module.bias)
            kept = words.new_zeros(())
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


def _random_tree(length: int, rng: random.Random) -> Tree:
    parts = ["w"] * length
    while len(parts) > 1:
        first = rng.randrange(len(parts) - 1)
        joined = slice(first, first + rng.choice((2, 2, 3)))
        parts[joined] = [f"(X {' '.join(parts[joined])})"]
    return fit_parse(parts[0], ("w",) * length, "a random tree")


def tree_lstm(bench: Bench) -> Rows:
    """Forward plus backward on 64 trees of 5 to 20 words, with the batching's own cost."""
    rng = random.Random(0)
    trees = [_random_tree(rng.randint(5, 20), rng) for _ in range(64)]
    for dim in (64, 512):
        module = TreeLstm(dim).to(bench.device, bench.dtype)
        words = torch.randn(len(trees), 20, dim, device=bench.device, dtype=bench.dtype, requires_grad=True)

        def batched(module: TreeLstm = module, words: Tensor = words) -> None:
            module(words, send_to_device(Forest.of(trees, 20), bench.device)).words.sum().backward()

        def recursive(module: TreeLstm = module, words: Tensor = words) -> None:
            torch.cat(
                [by_recursion(module, *pair) for pair in zip(words, trees, strict=True)]
            ).sum().backward()

        yield f"width {dim}", bench.time({"ours": batched, "recursion": recursive})
