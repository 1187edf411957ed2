"""Device functions. Arithmetic is float32, whatever the tensors hold.

All kernels use these words alike:

    offset   where each element of a tile lies in its tensor
    inside   the elements of a tile that exist in the tensor; a tile may overhang it
    real     those that are also no padding, by the caller's mask; `live` is the same for a 2-D tile
    top      a softmax's running maximum, and `scale` the reciprocal of its sum
    to_x     a running sum of the gradient of x
    x_parts  several programs' partial sums of that gradient, which a later launch adds up in a fixed order
"""

import triton
import triton.language as tl

from .launch import Block, Pointer, constexpr

_HAS_ASSEMBLY = tl.constexpr(not triton.knobs.runtime.interpret)
_TWO_LOG2_E = tl.constexpr(2.8853900817779268)
LOWEST = tl.constexpr(-3.4028234663852886e38)
INFINITY = tl.constexpr(float("inf"))


@triton.jit
def program() -> Block:
    """This program's number, in 64 bits, so that every offset made from it is too."""
    return tl.program_id(0).to(tl.int64)


@triton.jit
def grid(middle: Block, inner: Block) -> tuple[Block, Block, Block]:
    """This program's place in a grid `(any, middle, inner)`. It divides in 32 bits, and then widens."""
    index = tl.program_id(0)
    rest = index // inner
    return (rest // middle).to(tl.int64), (rest % middle).to(tl.int64), (index % inner).to(tl.int64)


@triton.jit
def span(first: Block, SIZE: constexpr) -> Block:
    """`SIZE` indices from `first` on, in 64 bits."""
    return tl.arange(0, SIZE).to(tl.int64) + first


@triton.jit
def kept(mask: Pointer, sample: Block, index: Block, length: Block) -> Block:
    """Whether `index` lies within `length`, and `mask [B, length]`, if any, keeps it."""
    real = index < length
    if mask is not None:
        real = real & (tl.load(mask + sample * length + index, real, other=0) != 0)
    return real


@triton.jit
def only_if(mask: Block, condition: Block) -> Block:
    """`mask & condition` for a scalar condition, which the interpreter of Triton 3.9 gives a wrong dtype."""
    return tl.where(condition, mask, False)


@triton.jit
def read(pointers: Pointer, inside: Block) -> Block:
    """As float32, with zeros outside."""
    return tl.load(pointers, inside, other=0.0).to(tl.float32)


@triton.jit
def sigmoid(x: Block) -> Block:
    return 1 / (1 + tl.exp(-x))


@triton.jit
def _instruction(TEXT: constexpr, x: Block) -> Block:
    return tl.inline_asm_elementwise(TEXT, "=f,f", [x], tl.float32, True, 1)


@triton.jit
def exp_of_twice(x: Block) -> Block:
    """Triton's own `exp` and division spend nine more instructions on denormals than these two."""
    power = x * _TWO_LOG2_E
    return _instruction("ex2.approx.ftz.f32 $0, $1;", power) if _HAS_ASSEMBLY else tl.exp2(power)


@triton.jit
def reciprocal(x: Block) -> Block:
    return _instruction("rcp.approx.ftz.f32 $0, $1;", x) if _HAS_ASSEMBLY else 1 / x


@triton.jit
def tanh(x: Block, APPROXIMATE: constexpr) -> Block:
    """`APPROXIMATE` is one instruction, good to 2^-11: enough for 16-bit results."""
    if APPROXIMATE and _HAS_ASSEMBLY:
        y = _instruction("tanh.approx.f32 $0, $1;", x)
    else:
        square = x * x
        # Near zero the difference below would cancel, so a Taylor series takes over.
        near_zero = x + x * square * (-1 / 3 + square * (2 / 15 - square * (17 / 315)))
        y = tl.where(square < 0.03, near_zero, 1 - 2 * reciprocal(1 + exp_of_twice(x)))
    return y


@triton.jit
def elu(x: Block) -> Block:
    """Near zero, `exp(x) - 1` would cancel, so a Taylor series takes over."""
    near_zero = x + x * x * (0.5 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120))))
    return tl.where(x > 0, x, tl.where(x > -0.125, near_zero, tl.exp(x) - 1))


@triton.jit
def elu_slope(x: Block) -> Block:
    return tl.where(x > 0, 1.0, tl.exp(x))


@triton.jit
def softmax_update(top: Block, total: Block, logits: Block) -> tuple[Block, Block]:
    """Folds a tile, padded with -inf, into each row's maximum (from LOWEST) and sum."""
    new_top = tl.maximum(top, tl.max(logits, 1))
    return new_top, total * tl.exp(top - new_top) + tl.sum(tl.exp(logits - new_top[:, None]), 1)


@triton.jit
def softmax_scale(total: Block) -> Block:
    """Zero for a row that is all masked."""
    return tl.where(total == 0, 0.0, 1 / total)


@triton.jit
def product_down(tile: Block) -> Block:
    """Each column's product. The interpreter runs a scan at NumPy's speed, but not a custom reduction."""
    last = tl.arange(0, tile.shape[0])[:, None] == tile.shape[0] - 1
    return tl.sum(tl.where(last, tl.cumprod(tile, 0), 0.0), 0)


@triton.jit
def union_down(chances: Block) -> Block:
    """`1 - Π (1 - x)` by column. As that loses small chances, they give `Σ x Π_earlier (1 - x)`."""
    through_own = tl.cumprod(1 - chances, 0)
    small = tl.sum(chances * through_own / (1 - chances), 0)
    return tl.where(tl.max(tl.abs(chances), 0) < 0.5, small, 1 - product_down(1 - chances))


@triton.jit
def product_of_others(factor: Block, nonzero_product: Block, zeros: Block) -> Block:
    """A product without one of its factors, which may be zero and then cannot be divided out.

    The whole product is given as that of its non-zero factors, and the number of the others.
    """
    return tl.where(
        factor == 0,
        tl.where(zeros == 1, nonzero_product, 0.0),
        tl.where(zeros == 0, nonzero_product / factor, 0.0),
    )


@triton.jit
def _split(x: Block) -> tuple[Block, Block]:
    """Each float32 rounded to 11 bits, which is as many as a tensor core reads, and the rest."""
    rounded = ((x.to(tl.int32, bitcast=True) + 4096) & -8192).to(tl.float32, bitcast=True)
    high = tl.where(tl.abs(x) < 3e38, rounded, x)  # rounding could overflow, or turn NaN into zero
    return high, x - high


@triton.jit
def dot(left: Block, right: Block, total: Block, PRECISION: constexpr) -> Block:
    """`total + left right`, on tensor cores.

    With TF32 off, float32 operands are split in two, and three products give float32's accuracy.
    Triton's own exact product would instead read shared memory for every term.
    """
    if left.dtype == tl.float32 and PRECISION == "ieee":
        left_high, left_low = _split(left)
        right_high, right_low = _split(right)
        small = tl.dot(left_low, right_high, input_precision="tf32")
        small = tl.dot(left_high, right_low, small, input_precision="tf32")
        small = tl.where(tl.abs(small) < -LOWEST, small, 0.0)  # the rest of an infinity is NaN
        total += tl.dot(left_high, right_high, small, input_precision="tf32")
    else:
        total = tl.dot(left, right, total, input_precision=PRECISION)
    return total


@triton.jit
def multiply(
    total: Block, left: Pointer, left_real: Block, right: Pointer, right_real: Block,
    depth: constexpr, DEPTH: constexpr, PRECISION: constexpr,
) -> Block:  # fmt: skip
    """`total + left rightᵀ`, given where each row of `depth` elements begins, and whether it is real."""
    for first in range(0, depth, DEPTH):
        k = first + tl.arange(0, DEPTH)
        rows = tl.load(left[:, None] + k, left_real[:, None] & (k < depth), other=0.0)
        columns = tl.load(right + k[:, None], (k < depth)[:, None] & right_real, other=0.0)
        total = dot(rows, columns, total, PRECISION)
    return total


@triton.jit
def dropout_factors(
    seed: Pointer,
    layer: Block,
    row: Block,
    first_column: Block,
    threshold: Block,
    scale: Block,
    COLUMNS: constexpr,
) -> Block:
    """`scale` or zero for each element of a tile, as in `dropout.seeded_dropout`.

    One Philox call gives four 32-bit words, and each half of a word decides one column.
    """
    zero = tl.zeros([row.shape[0], COLUMNS // 8], tl.int64)
    a, b, c, d = tl.philox(
        tl.load(seed),
        (zero + span(first_column // 8, COLUMNS // 8)).to(tl.uint32),
        (zero + layer).to(tl.uint32),
        (zero + row[:, None]).to(tl.uint32),
        (zero + (row[:, None] >> 32)).to(tl.uint32),
    )
    # Joins add trailing axes, so this lists a, b, c, d, each as its low half and then its high half.
    words = tl.join(tl.join(a, c), tl.join(b, d))
    low = (words & 0xFFFF).to(tl.int32)
    high = (words >> 16).to(tl.int32)
    survives = tl.reshape(tl.join(low >= threshold, high >= threshold), [row.shape[0], COLUMNS])
    return tl.where(survives, scale, 0.0)
