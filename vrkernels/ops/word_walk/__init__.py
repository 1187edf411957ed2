"""Walks a graph one word at a time, with soft sets of nodes as the state."""

from typing import NamedTuple

from torch import Tensor

from ...backends import choose_backend
from ..arguments import Arguments
from ..registry import register
from . import reference

OPERATIONS = ("skip", "move", "hold", "merge", "recall", "keep", "keep both", "keep either")
SETS = ("current", "held", "kept")


class Inputs(NamedTuple):
    operations: Tensor
    relations: Tensor
    filters: Tensor
    edges: Tensor
    mask: Tensor | None
    step_mask: Tensor | None

    def multiply_adds(self) -> int:
        batch, steps, nodes = self.filters.shape
        mixing = len(SETS) * 6  # each set is a weighted sum of six terms
        return batch * steps * nodes * (nodes * (self.edges.shape[3] + 1) + mixing)

    def on_reference(self) -> tuple[Tensor, ...]:
        return (reference.word_walk(**self._asdict()),)


_fused = register(__name__, Inputs, saved=1)


def word_walk(
    operations: Tensor,
    relations: Tensor,
    filters: Tensor,
    edges: Tensor,
    *,
    mask: Tensor | None = None,
    step_mask: Tensor | None = None,
) -> Tensor:
    """Run a soft program on a graph: each step mixes eight operations on three sets of nodes.

    A set holds a membership for each node. `current` starts as all nodes, and `held` and `kept`
    start empty. With `either = current + held (1 - current)`, the operations give

        operation     current   held      kept
        skip          current   held      kept
        move          moved     held      kept
        hold          all       current   kept
        merge         either    empty     kept
        recall        kept      held      kept
        keep          all       empty     current
        keep both     all       empty     current held
        keep either   all       empty     either

    where `moved[j] = Σ current[i] edges[i, j] · relations / (Σ current + 1e-6)`. Each set becomes
    the weighted sum of its column, and `current` is then multiplied by the step's filter.

    Args:
        operations: `[B, S, 8]`, the weights of each step's operations, in the order above.
        relations: `[B, S, R]`, the weights of the kinds of edge that a move follows.
        filters: `[B, S, N]`.
        edges: `[B, N, N, R]`, indexed from, to, kind.
        mask: bool `[B, N]`, True for real nodes.
        step_mask: bool `[B, S]`, True for real steps. The others change nothing.

    Returns:
        `[B, S + 1, 3, N]`: `current`, `held` and `kept` at the start and after each step, and zero
        at masked nodes.
    """
    check = Arguments("operations", operations)
    operations = check.floats("operations", operations, "B", "S", len(OPERATIONS))
    relations = check.floats("relations", relations, "B", "S", "R")
    filters = check.floats("filters", filters, "B", "S", "N")
    edges = check.floats("edges", edges, "B", "N", "N", "R")
    mask = check.mask("mask", mask, "B", "N")
    step_mask = check.mask("step_mask", step_mask, "B", "S")

    batch, steps, nodes = filters.shape
    backend = choose_backend(
        "word_walk", check.device, check.dtype, words=batch * steps, N=nodes, S=steps, R=edges.shape[3]
    )
    if backend == "reference":
        with check.without_autocast():
            return reference.word_walk(operations, relations, filters, edges, mask=mask, step_mask=step_mask)
    return _fused(operations, relations, filters, edges, mask, step_mask, backend)[0]
