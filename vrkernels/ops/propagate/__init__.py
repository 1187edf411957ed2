"""Moves mass along a dense graph whose edges the caller has scored."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from ...backends import choose_backend
from ..arguments import Arguments, check_choice
from ..registry import register
from . import reference

NORMS = ("softmax", "sigmoid", "noisy_or")


class Inputs(NamedTuple):
    start: Tensor
    logits: Tensor
    bias: Tensor | None  # [T-1], for soft_path
    mask: Tensor | None
    edge_mask: Tensor | None
    norms: list[int]

    def completed(self) -> "Inputs":
        return self._replace(norms=for_each_step(self.norms, self.logits.shape[1]))

    def multiply_adds(self) -> int:
        return self.logits.numel()

    def on_reference(self) -> tuple[Tensor]:
        masks = {"mask": self.mask, "edge_mask": self.edge_mask}
        return (reference.propagate(self.start, self.logits, **masks, norm=norm_names(self.norms)),)


_fused = register(__name__, Inputs, saved=1)


def check_norm(norm: str | Sequence[str], steps: int) -> list[int]:
    """Places in `NORMS`. One name gives one for all steps, so that their number can stay symbolic."""
    if not isinstance(norm, (list, tuple)):
        check_choice("norm", norm, NORMS)
        return [NORMS.index(str(norm))]
    if len(norm) != steps:
        raise ValueError(f"norm must have one entry for each of {steps} steps, not {len(norm)}")
    for name in norm:
        check_choice("norm", name, NORMS)
    return [NORMS.index(name) for name in norm]


def for_each_step(norms: list[int], steps: int) -> list[int]:
    return list(norms) * steps if len(norms) == 1 else norms


def norm_names(norms: list[int]) -> list[str]:
    return [NORMS[index] for index in norms]


def propagate(
    start: Tensor,
    logits: Tensor,
    *,
    mask: Tensor | None = None,
    edge_mask: Tensor | None = None,
    norm: str | Sequence[str] = "softmax",
) -> Tensor:
    """Move mass along the edges of a graph, one step for each matrix of logits.

    With `m` the mass and `p[i, j]` the weight of the edge from i to j, a step gives node j

    - `softmax`: `Σ m[i] p[i, j]`, with `p` the softmax over each node's outgoing edges;
    - `sigmoid`: the same sum with `p = sigmoid(logits)`, which is unbounded;
    - `noisy_or`: `1 - Π (1 - m[i] p[i, j])` with that `p`, which stays within [0, 1].

    Args:
        start: `[B, N]`.
        logits: `[B, T-1, N, N]`, indexed from, to.
        mask: bool `[B, N]`, True for real nodes.
        edge_mask: bool `[B, N, N]`, True for edges. A node without edges sends nothing.
        norm: one name, or one for each step.

    Returns:
        `[B, T, N]`, beginning with `start`, and zero at masked nodes.
    """
    check = Arguments("start", start)
    start = check.floats("start", start, "B", "N")
    logits = check.floats("logits", logits, "B", "T-1", "N", "N")
    mask = check.mask("mask", mask, "B", "N")
    edge_mask = check.mask("edge_mask", edge_mask, "B", "N", "N")
    norms = check_norm(norm, logits.shape[1])

    batch, steps, nodes, _ = logits.shape
    backend = choose_backend("propagate", check.device, check.dtype, graph_steps=batch * steps, N=nodes)
    if backend == "reference":
        with check.without_autocast():
            return reference.propagate(start, logits, mask=mask, edge_mask=edge_mask, norm=norm)
    return _fused(start, logits, None, mask, edge_mask, norms, backend)[0]
