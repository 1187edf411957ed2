"""Small Triton kernels with known answers. Each `check_` function runs in a worker."""

import torch
import triton
import triton.language as tl
from torch.testing import assert_close

from . import worker


def launch(kernel, blocks, *arguments):
    with worker.device.memory(arguments):
        return kernel[(blocks, 1, 1)](*arguments)


def whole_numbers(*shape, dtype=torch.float32):
    """So that sums and products are exact."""
    return torch.randint(-8, 9, shape, generator=torch.Generator().manual_seed(shape[0])).to(dtype)


@triton.jit
def add(left, right, out, length, TILE: tl.constexpr):
    index = tl.program_id(0) * TILE + tl.arange(0, TILE)
    inside = index < length
    tl.store(out + index, tl.load(left + index, inside) + tl.load(right + index, inside), inside)


def check_add(dtype, length=2000):
    left, right, out = whole_numbers(3, 2000, dtype=dtype)
    launch(add, 4, left, right, out, length, 512)
    assert torch.equal(out, left + right)


def add_misaligned_with_the_aligned_kernel():
    left, right, out = whole_numbers(3, 2000)
    compiled = launch(add, 1, left, right, out, 512, 512)
    launch(compiled, 1, left[1:], right, out, 512, 512)


@triton.jit
def softmax(x, out, length, TILE: tl.constexpr):
    column = tl.arange(0, TILE)
    index = tl.program_id(0) * length + column
    row = tl.load(x + index, column < length, other=-float("inf"))
    powers = tl.exp(row - tl.max(row, 0))
    tl.store(out + index, powers / tl.sum(powers, 0), column < length)


def check_softmax():
    x, out = 20 * torch.randn(2, 5, 300)
    launch(softmax, 5, x, out, 300, 512)
    assert_close(out, x.softmax(1), rtol=1e-4, atol=1e-38)


@triton.jit
def functions(x, out, TILE: tl.constexpr):
    index = tl.arange(0, TILE)
    narrow = tl.load(x + index, eviction_policy="evict_first")
    wide = narrow.to(tl.float32)
    tl.store(out + index, tl.maximum(narrow * narrow - narrow, 0, tl.PropagateNan.ALL))
    tl.store(out + TILE + index, tl.where(narrow > 2, -narrow, tl.abs(narrow)))
    tl.store(out + 2 * TILE + index, tl.log(wide) + tl.log2(wide))
    tl.store(out + 3 * TILE + index, tl.sqrt(wide) + tl.rsqrt(wide))
    tl.store(out + 4 * TILE + index, tl.floor(wide) + wide.to(tl.int32))
    tl.store(out + 5 * TILE + index, tl.cumsum(wide, 0) / tl.num_programs(0))
    tl.store(out + 6 * TILE + index, index - tl.argmin(wide, 0))


def check_functions(dtype):
    x = (1 + whole_numbers(512).abs() / 4).to(dtype)
    out = torch.empty(7, 512)
    launch(functions, 1, x, out, 512)
    x = x.float()
    expected = [
        x * x - x,
        torch.where(x > 2, -x, x),
        x.log() + x.log2(),
        x.sqrt() + x.rsqrt(),
        2 * x.floor(),
        x.cumsum(0),
        torch.arange(512) - x.argmin(),
    ]
    assert_close(out, torch.stack(expected))


@triton.jit
def sum_quotients(x, divisors, out, TILE: tl.constexpr):
    """Lanes part ways here, as small operands take a shorter division."""
    index = tl.arange(0, TILE)
    tl.store(out, tl.sum(tl.load(x + index) // tl.load(divisors + index), 0))


def check_sum_quotients():
    x, divisors = torch.randint(1, 2**30, (2, 256)) << torch.randint(6, (2, 256))
    x[::3] *= -(2**20)
    out = x.new_empty(())
    launch(sum_quotients, 1, x, divisors, out, 256)
    assert_close(out, x.div(divisors, rounding_mode="trunc").sum())


@triton.jit
def transpose(x, out, SIDE: tl.constexpr):
    index = tl.arange(0, SIDE)[:, None] * SIDE + tl.arange(0, SIDE)
    tl.store(out + index, tl.trans(tl.load(x + index)))


def check_transpose(dtype):
    x, out = torch.randn(2, 64, 64).to(dtype)
    launch(transpose, 1, x, out, 64)
    assert torch.equal(out, x.T)


@triton.jit
def product(left, right, out, SIDE: tl.constexpr, DEPTH: tl.constexpr):
    side = tl.arange(0, SIDE)
    total = tl.zeros([SIDE, SIDE], tl.float32)
    for first in range(0, DEPTH, 32):
        depth = first + tl.arange(0, 32)
        rows = tl.load(left + side[:, None] * DEPTH + depth)
        total = tl.dot(rows, tl.load(right + depth[:, None] * SIDE + side), total)
    tl.store(out + side[:, None] * SIDE + side, total)


def check_product(dtype, side, opcode):
    left = whole_numbers(side, 128, dtype=dtype)
    right = whole_numbers(128, side, dtype=dtype)
    out = torch.empty(side, side)
    compiled = launch(product, 1, left, right, out, side, 128)
    assert opcode in compiled.asm["ptx"]
    assert_close(out, left.float() @ right.float(), rtol=0, atol=0)
