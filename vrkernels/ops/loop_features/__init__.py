"""Edges' features, followed by those of GATv2's added self-loops. It is not public, and has a CPU kernel.

A loop's features are a reduction of those of its node's other incoming edges. The kernel does the sum and
the mean, for which plain PyTorch needs twenty small steps.
"""

from typing import NamedTuple

from torch import Tensor

from ...backends import runs_eagerly_on_cpu
from ..registry import register
from . import reference


class Inputs(NamedTuple):
    features: Tensor  # [E, F]
    edge_index: Tensor  # int64 [2, E], not checked
    loops: int
    mean: bool  # otherwise the sum

    def on_reference(self) -> tuple[Tensor]:
        return (reference.loop_features(*self[:3], "mean" if self.mean else "sum"),)


_fused = register(__name__, Inputs)


def loop_features(features: Tensor, edge_index: Tensor, loops: int, reduction: str) -> Tensor:
    """`[E + loops, F]`. `reduction` has the names of `scatter_reduce`."""
    if reduction in ("sum", "mean") and runs_eagerly_on_cpu(features) and type(edge_index) is Tensor:
        return _fused(features, edge_index.long(), loops, reduction == "mean", "cpu")[0]
    return reference.loop_features(features, edge_index, loops, reduction)
