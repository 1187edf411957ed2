"""Follows a plan's moves through a graph. Each hop is one `propagate_relations`."""

from collections.abc import Callable

from torch import Tensor

Hop = Callable[[Tensor, Tensor], Tensor]  # from the mass [B, N] and the moves [B, M], the next mass


def walk(
    hop: Hop, start: Tensor, moves: Tensor, staying: Tensor | float = 1.0, filters: Tensor | None = None
) -> list[Tensor]:
    """The mass `[B, N]` at the start, and where each hop arrives.

    Args:
        moves: `[B, hops, M]`.
        staying: `[B, N]`, the share that stays on arrival, with which a path leaves its start behind. The
            first hop returns there only by a fact that says so, and is spared.
        filters: `[B, hops + 1, N]`, the share that goes on from each place after the start.
    """
    arrivals = [start]
    for made, move in enumerate(moves.unbind(1)):
        departing = arrivals[-1] * filters[:, made] if made and filters is not None else arrivals[-1]
        mass = hop(departing, move)
        arrivals.append(mass * staying if made else mass)
    return arrivals
