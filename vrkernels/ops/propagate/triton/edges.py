"""What both kinds of propagation kernel do with a tile of edges: sources down, and targets across."""

import triton
import triton.language as tl

from ...gpu.functions import INFINITY, kept, read
from ...gpu.launch import Block, Pointer
from .. import NORMS

SOFTMAX, NOISY_OR = (tl.constexpr(NORMS.index(name)) for name in ("softmax", "noisy_or"))


@triton.jit
def allowed_edges(mask: Pointer, edge_mask: Pointer, sample: Block, i: Block, j: Block, N: Block) -> Block:
    allowed = kept(mask, sample, i, N)[:, None] & kept(mask, sample, j, N)
    if edge_mask is not None:
        allowed = allowed & (tl.load(edge_mask + (sample * N + i)[:, None] * N + j, allowed, other=0) != 0)
    return allowed


@triton.jit
def shifted(tile: Block, allowed: Block, bias: Pointer, step: Block) -> Block:
    """A tile of logits plus the step's bias, with -inf where there is no edge."""
    if bias is not None:
        tile += tl.load(bias + step).to(tl.float32)
    return tl.where(allowed, tile, -INFINITY)


@triton.jit
def read_logits(
    logits: Pointer, bias: Pointer, mask: Pointer, edge_mask: Pointer,
    sample: Block, step: Block, i: Block, j: Block, N: Block,
) -> tuple[Block, Block]:  # fmt: skip
    """The `shifted` tile of one step's `logits [N, N]`, and where there is an edge."""
    allowed = allowed_edges(mask, edge_mask, sample, i, j, N)
    return shifted(read(logits + i[:, None] * N + j, allowed), allowed, bias, step), allowed
