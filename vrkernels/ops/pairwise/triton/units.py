"""The hidden units of a tile `[COLUMNS, ROWS]`: some columns of a few sources, paired with one target.

The sources stay in registers and are called `held`. The targets go by one at a time, as `passing`.

A float32 tanh takes an exponential and a reciprocal, and the chip has few units for either. Since
`tanh(a + b) = 1 - 2 / (1 + exp(2a) exp(2b))`, a pair can take the reciprocal alone, if each source and each
target brings its own exponential. A tile that does so is *factored*.
"""

import triton
import triton.language as tl

from ...gpu.functions import dot, exp_of_twice, read, reciprocal, tanh
from ...gpu.launch import Block, Pointer, constexpr

# A tile is factored if its largest source lies between these. Below, the difference would cancel.
# Above, a target's exponential could overflow although the sum is small.
_LEAST_FACTORED = tl.constexpr(0.5)
_MOST_FACTORED = tl.constexpr(16.0)


@triton.jit
def hold(pointers: Pointer, live: Block, MAY_FACTOR: constexpr) -> tuple[Block, Block]:
    """A tile of sources, or their exponentials; and whether it is the latter."""
    held = read(pointers, live)
    factored = False
    if MAY_FACTOR:
        largest = tl.max(tl.abs(held))
        factored = (largest >= _LEAST_FACTORED) & (largest <= _MOST_FACTORED)
        held = tl.where(factored, exp_of_twice(held), held)
    return held, factored


@triton.jit
def activate(x: Block, slope: Block, ACTIVATION: constexpr, APPROXIMATE: constexpr) -> tuple[Block, Block]:
    """The activation and its derivative."""
    if ACTIVATION == "tanh":
        activated = tanh(x, APPROXIMATE)
        derivative = 1 - activated * activated
    elif ACTIVATION == "relu":
        activated = tl.where(x < 0, 0.0, x)
        derivative = tl.where(x > 0, 1.0, 0.0)
    else:
        derivative = tl.where(x > 0, 1.0, slope)
        activated = x * derivative
    return activated, derivative


@triton.jit
def factored_tanh(held: Block, passing: Block) -> Block:
    return 1 - 2 * reciprocal(1 + held * exp_of_twice(passing)[:, None])


@triton.jit
def read_features(rows: Pointer, real: Block, block: Block, E: constexpr, FEATURES: constexpr) -> Block:
    """A tile `[rows, FEATURES]` of the edges or of their weight, given where each row begins."""
    feature = block * FEATURES + tl.arange(0, FEATURES)
    return tl.load(rows[:, None] + feature, real[:, None] & (feature < E), other=0.0)


@triton.jit
def add_edges(
    hidden: Block, projection: Block, features: Block, block: Block,
    units: Pointer, real_units: Block, pairs: Pointer, real_pairs: Block,
    E: constexpr, FEATURES: constexpr, PRECISION: constexpr,
) -> Block:  # fmt: skip
    """`hidden` plus each pair's projected edge features.

    The caller has read one `block` of the features and of their projection. Any others are read here,
    from the weight's rows `units` and the edges' rows `pairs`.
    """
    hidden = dot(projection, tl.trans(features), hidden, PRECISION)
    blocks: constexpr = (E + FEATURES - 1) // FEATURES
    for later in range(1, blocks):
        more_projection = read_features(units, real_units, (block + later) % blocks, E, FEATURES)
        more_features = read_features(pairs, real_pairs, (block + later) % blocks, E, FEATURES)
        hidden = dot(more_projection, tl.trans(more_features), hidden, PRECISION)
    return hidden
