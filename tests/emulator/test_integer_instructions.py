"""Known answers of the instructions on integers, on bits, and across a warp."""

import pytest
import torch

from .snippets import LANES, evaluate

pytestmark = [pytest.mark.slow, pytest.mark.compiles, pytest.mark.usefixtures("needs_emulator")]

# A statement, its sources from `a` on, and the low 32 bits of `x`.
ANSWERS = [
    ("add.u32 x, a, b", (0xFFFFFFFF, 3), 2),
    ("sub.s32 x, a, b", (3, 5), -2),
    ("neg.s32 x, a", (3,), -3),
    ("abs.s32 x, a", (0xFFFFFFFD,), 3),
    ("mad.lo.s32 x, a, b, c", (-3, 5, 1), -14),
    ("mul.hi.u32 x, a, b", (0xFFFFFFFF, 0xFFFFFFFF), 0xFFFFFFFE),
    ("mul.hi.s32 x, a, b", (-2, 3), -1),
    ("mul.hi.u64 x, a, b", (-1, -1), -2),
    ("mul.wide.s32 x, a, b; shr.u64 x, x, 32", (0xFFFFFFFE, 3), -1),
    ("mul.wide.u32 x, a, b; shr.u64 x, x, 32", (0xFFFFFFFE, 3), 2),
    ("div.s32 x, a, b", (-7, 2), -3),
    ("div.s32 x, a, b", (0x80000000, -1), 0x80000000),
    ("div.u32 x, a, b", (-7, 2), 0x7FFFFFFC),
    ("rem.s64 x, a, b", (-7, 2), -1),
    ("min.s32 x, a, b", (-1, 1), -1),
    ("min.u32 x, a, b", (-1, 1), 1),
    ("max.s16 x, a, b", (0xFFFF, 1), 1),
    ("setp.lt.s32 p, a, b; selp.b32 x, 7, 9, p", (-1, 1), 7),
    ("setp.lt.u32 p, a, b; selp.b32 x, 7, 9, p", (-1, 1), 9),
    ("setp.eq.s32 p, a, b; selp.b32 x, 7, 9, p", (2**32 + 1, 1), 7),
    ("shl.b32 x, a, b", (3, 4), 48),
    ("shl.b32 x, a, b", (3, 64), 0),
    ("shr.u32 x, a, b", (-16, 28), 15),
    ("shr.s32 x, a, b", (0xFFFFFFF0, 40), -1),
    ("shf.l.wrap.b32 x, a, b, c", (0x12345678, 0x9ABCDEF0, 40), 0xBCDEF012),
    ("shf.r.wrap.b32 x, a, b, c", (0x12345678, 0x9ABCDEF0, 40), 0xF0123456),
    ("shf.l.clamp.b32 x, a, b, c", (0x12345678, 0x9ABCDEF0, 40), 0x12345678),
    ("shf.r.clamp.b32 x, a, b, c", (0x12345678, 0x9ABCDEF0, 40), 0x9ABCDEF0),
    ("lop3.b32 x, a, b, c, 0xEA", (0xF0F0, 0xCCCC, 0xAAAA), 0xEAEA),
    ("lop3.b32 x, a, b, c, 0x1B", (0xF0, 0xCC, 0xAA), 0xFFFFFF1B),
    ("prmt.b32 x, a, b, 0x7610", (0x33221100, 0x77665544), 0x77661100),
    ("prmt.b32 x, a, b, 0x9810", (0x00008001, 0), 0xFF008001),
    ("bfe.u32 x, a, 4, 8", (0x12345F78,), 0xF7),
    ("bfe.s32 x, a, 4, 8", (0x12345F78,), -9),
    ("bfe.s32 x, a, 28, 8", (0x92345678,), -7),
    ("bfe.u64 x, a, 36, 8", (0x12345F78 << 32,), 0xF7),
    ("bfi.b32 x, a, b, 8, 12", (0xFABC, 0x12345678), 0x123ABC78),
    ("popc.b32 x, a", (2**32 + 0x8000000F,), 5),
    ("popc.b64 x, a", (2**32 + 0x8000000F,), 6),
    ("clz.b32 x, a", (0x00010000,), 15),
    ("clz.b64 x, a", (0,), 64),
    ("brev.b32 x, a", (0x0000000D,), 0xB0000000),
    ("brev.b64 x, a", (0x30 << 56,), 0x0C),
    ("mov.b32 x, {a, b}", (0xF1234, 0x5678), 0x56781234),
    ("mov.b32 {_, x}, a", (0x56781234,), 0x5678),
    ("mov.b64 {_, _, x, _}, a; cvt.u32.u16 x, x", (0x4444333322221111,), 0x3333),
    ("cvt.s32.s8 x, a", (0x180,), -128),
    ("cvt.u32.u16 x, a", (-1,), 0xFFFF),
    ("{ .reg .b16 low, high; mov.b32 {low, high}, a; mov.b32 x, {high, low}; }; mov.b32 y, 0", (1,), 0x10000),
]
LANE = torch.arange(LANES)
# Here `a` is the lane's number less 2, and `x` may differ by lane.
ANSWERS_OF_A_WARP = {
    "mov.u32 x, %laneid": LANE,
    "mov.u32 x, %nctaid.x": 1,
    "shfl.sync.bfly.b32 x, a, 5, 31, -1": (LANE ^ 5) - 2,
    "shfl.sync.idx.b32 x, a, 5, 31, -1": 3,
    "shfl.sync.up.b32 x, a, 5, 0, -1": torch.where(LANE < 5, LANE, LANE - 5) - 2,
    "shfl.sync.down.b32 x, a, 5, 31, -1": torch.where(LANE > 26, LANE, LANE + 5) - 2,
    "setp.lt.s32 p, a, 1; vote.sync.ballot.b32 x, p, -1": 0b111,
    "setp.lt.s32 p, a, 1; vote.sync.any.pred x, p, -1": 1,
    "setp.lt.s32 p, a, -2; vote.sync.any.pred x, p, -1": 0,
    "setp.lt.s32 p, a, 29; vote.sync.all.pred x, p, -1": 0,
    "setp.lt.s32 p, a, 30; vote.sync.all.pred x, p, -1": 1,
    "setp.lt.s32 p, a, 1; vote.sync.uni.pred x, p, -1": 0,
    "setp.lt.s32 p, a, -2; vote.sync.uni.pred x, p, -1": 1,
    "redux.sync.add.s32 x, a, -1": 432,
    "redux.sync.min.s32 x, a, -1": -2,
    "redux.sync.min.u32 x, a, -1": 0,
    "redux.sync.max.s32 x, a, -1": 29,
    "redux.sync.max.u32 x, a, -1": -1,
    "redux.sync.or.b32 x, %laneid, -1": 31,
    "or.b32 a, a, 4; redux.sync.and.b32 x, a, -1": 4,
    "min.u32 a, %laneid, 3; redux.sync.xor.b32 x, a, -1": 0,
    "min.u32 a, %laneid, 2; redux.sync.xor.b32 x, a, -1": 1,
    # Lanes leave the loop one by one, and meet again for the shuffle.
    "mov.b32 x, 0; AGAIN: add.s32 x, x, 3; sub.s32 a, a, 1; setp.lt.s32 p, a, -2; @!p bra AGAIN;"
    "shfl.sync.bfly.b32 x, x, 1, 31, -1": 3 * (LANE ^ 1) + 3,
}


def low_words(values):
    return (torch.as_tensor(values).expand(LANES) & 0xFFFFFFFF).tolist()


@pytest.mark.parametrize(("statement", "sources", "expected"), ANSWERS, ids=[row[0] for row in ANSWERS])
def test_in_each_lane(statement, sources, expected):
    x, _ = evaluate(statement, *sources)
    assert low_words(x) == low_words(expected)


@pytest.mark.parametrize("statement", ANSWERS_OF_A_WARP)
def test_across_a_warp(statement):
    x, _ = evaluate(statement, LANE - 2)
    assert low_words(x) == low_words(ANSWERS_OF_A_WARP[statement])
