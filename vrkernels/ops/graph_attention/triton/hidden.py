"""The hidden units of a tile of edges. An edge's numbers come with a last axis of one, for the columns."""

import triton
import triton.language as tl

from ...gpu.functions import read
from ...gpu.launch import Block, Pointer, constexpr
from ...pairwise.triton.units import activate


@triton.jit
def listed_edges(by_target: Pointer, place: Block, E: Block, N: Block) -> tuple[Block, Block, Block, Block]:
    """Their sources, targets and numbers, and which of them exist and are in use."""
    sender = tl.load(by_target + place, place < E, other=0).to(tl.int64)
    receiver = tl.load(by_target + place + E, place < E, other=0).to(tl.int64)
    number = tl.load(by_target + place + E + E, place < E, other=0).to(tl.int64)
    return sender, receiver, number, (place < E) & (receiver < N)


@triton.jit
def activated_units(
    source: Pointer, target: Pointer, edges: Pointer, edge_weight: Pointer,
    sender: Block, receiver: Block, number: Block, real: Block, column: Block, exists: Block, slope: Block,
    WIDTH: constexpr, F: constexpr,
) -> tuple[Block, Block]:  # fmt: skip
    """The activation and its derivative. The activation is zero outside the real edges and columns."""
    live = real & exists
    hidden = read(source + sender * WIDTH + column, live) + read(target + receiver * WIDTH + column, live)
    if edges is not None:
        for feature in range(F):
            given = read(edges + number * F + feature, real)
            hidden += given * read(edge_weight + column * F + feature, exists)
        hidden = tl.where(live, hidden, 0.0)  # an infinite feature times the overhang's zero is NaN
    return activate(hidden, slope, "leaky_relu", False)


@triton.jit
def score_gradients(
    terms: Pointer, shares: Pointer, total: Pointer, place: Block, receiver: Block, head: Block, live: Block,
    H: constexpr,
) -> Block:  # fmt: skip
    at = place * H + head
    return read(terms + at, live) - read(shares + at, live) * read(total + receiver * H + head, live)
