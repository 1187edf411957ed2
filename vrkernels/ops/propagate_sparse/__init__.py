"""Moves mass along a list of edges that the caller has scored."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from ...backends import choose_backend
from ..arguments import Arguments
from ..indices import checked_indices
from ..propagate import check_norm, for_each_step, norm_names
from ..registry import register
from . import reference

MAX_SIZE = 2**31 - 2  # nodes, and edges


class Inputs(NamedTuple):
    start: Tensor
    edge_index: Tensor
    logits: Tensor
    norms: list[int]

    def completed(self) -> "Inputs":
        return self._replace(norms=for_each_step(self.norms, self.logits.shape[0]))

    def on_reference(self) -> tuple[Tensor]:
        norm = norm_names(self.norms)
        return (reference.propagate_sparse(self.start, self.edge_index, self.logits, norm=norm),)


_fused = register(__name__, Inputs, saved=3)


def propagate_sparse(
    start: Tensor, edge_index: Tensor, logits: Tensor, *, norm: str | Sequence[str] = "softmax"
) -> Tensor:
    """`propagate` on a list of edges, in memory linear in their number.

    Edges may come in any order, and a repeated edge counts each time. Batch graphs as PyTorch
    Geometric does, as one graph of many components.

    Args:
        start: `[nodes]`.
        edge_index: int32 or int64 `[2, edges]`: sources, then targets.
        logits: `[T-1, edges]`.
        norm: as in `propagate`.

    Returns:
        `[T, nodes]`, beginning with `start`.
    """
    check = Arguments("start", start)
    start = check.floats("start", start, "nodes")
    logits = check.floats("logits", logits, "T-1", "edges")
    if max(start.shape[0], logits.shape[1]) > MAX_SIZE:
        raise ValueError(f"start and logits may describe at most {MAX_SIZE:,} nodes and edges")
    check.integers("edge_index", edge_index, 2, "edges")
    norms = check_norm(norm, logits.shape[0])

    steps, edges = logits.shape
    backend = choose_backend("propagate_sparse", check.device, check.dtype, edges=edges, steps=steps)
    edge_index = checked_indices("edge_index", edge_index, start.shape[0], padded=False)
    if backend == "reference":
        with check.without_autocast():
            return reference.propagate_sparse(start, edge_index, logits, norm=norm)
    return _fused(start, edge_index, logits, norms, backend)[0]
