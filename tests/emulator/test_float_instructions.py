"""Known answers of the floating-point instructions. PyTorch gives most, in float64."""

import math

import pytest
import torch

from .snippets import LANES, bits_of, evaluate, values_of

pytestmark = [pytest.mark.slow, pytest.mark.compiles, pytest.mark.usefixtures("needs_emulator")]

SCALARS = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
TYPES = SCALARS | {"f16x2": torch.float16, "bf16x2": torch.bfloat16}
INF = math.inf
NAN = math.nan
# Paired by place, as the first two sources.
SPECIAL_VALUES = [[NAN, 1, NAN, INF, INF, 0, 1.5, 60000, 1e-6], [1, NAN, NAN, -INF, 0, 2, 1.5, 60000, 0.25]]

# An opcode without its type, the number of its sources, and its result.
ARITHMETIC = [
    ("add", 2, torch.add),
    ("sub.rn", 2, torch.sub),
    ("mul", 2, torch.mul),
    ("fma.rn", 3, lambda a, b, c: a * b + c),
    ("neg", 1, torch.neg),
    ("abs", 1, torch.abs),
    ("min", 2, torch.fmin),
    ("max", 2, torch.fmax),
    ("min.NaN", 2, torch.minimum),
    ("max.NaN", 2, torch.maximum),
]
EXACT = [(f"{stem}.{kind}", *rest) for stem, *rest in ARITHMETIC for kind in (*TYPES, "ftz.f32")] + [
    ("fma.rn.relu.f16x2", 3, lambda a, b, c: (a * b + c).relu()),
    ("fma.rn.relu.bf16x2", 3, lambda a, b, c: (a * b + c).relu()),
    ("div.rn.f32", 2, torch.div),
    ("rcp.rn.f32", 1, torch.reciprocal),
    ("sqrt.rn.f32", 1, torch.sqrt),
    ("copysign.f32", 2, lambda a, b: b.copysign(a)),
    ("cvt.rni.f32.f32", 1, torch.round),
    ("cvt.rzi.f32.f32", 1, torch.trunc),
    ("cvt.rmi.ftz.f32.f32", 1, torch.floor),
    ("cvt.rpi.f32.f32", 1, torch.ceil),
    ("cvt.sat.f32.f32", 1, lambda a: a.nan_to_num(0).clamp(0, 1)),
]
# The same, and the largest relative error.
APPROXIMATE = [
    ("div.full.f32", 2, torch.div, 2**-22),
    ("div.approx.f32", 2, torch.div, 2**-22),
    ("rcp.approx.ftz.f32", 1, torch.reciprocal, 2**-22),
    ("sqrt.approx.f32", 1, torch.sqrt, 2**-23),
    ("rsqrt.approx.ftz.f32", 1, torch.rsqrt, 2**-23),
    ("lg2.approx.f32", 1, torch.log2, 2**-22),
    ("ex2.approx.f32", 1, torch.exp2, 2**-22),
    ("ex2.approx.f16x2", 1, torch.exp2, 2**-10),
    ("ex2.approx.ftz.bf16x2", 1, torch.exp2, 2**-7),
    ("tanh.approx.f32", 1, torch.tanh, 2**-10),
    ("tanh.approx.f16", 1, torch.tanh, 2**-10),
    ("tanh.approx.f16x2", 1, torch.tanh, 2**-10),
    ("tanh.approx.bf16", 1, torch.tanh, 2**-7),
    ("tanh.approx.bf16x2", 1, torch.tanh, 2**-7),
]
ORDERED = {name: getattr(torch, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
# A statement, its sources from `a` on, and the low 32 bits of `x`. Floats are float32.
ANSWERS = [
    ("min.f32 x, a, b", (0.0, -0.0), -0.0),
    ("max.f32 x, a, b", (-0.0, 0.0), 0.0),
    ("mul.f32 x, a, 0.5", (2.0**-126,), 2.0**-127),
    ("mul.ftz.f32 x, a, 0f3F000000", (2.0**-126,), 0.0),
    ("mul.ftz.f32 x, a, b", (2.0**-127, 4.0), 0.0),
    ("ex2.approx.f32 x, a", (-130.0,), 2.0**-130),
    ("ex2.approx.ftz.f32 x, a", (-130.0,), 0.0),
    ("div.full.f32 x, a, b", (2.0**126, 2.0**127), 0.5),
    ("div.approx.f32 x, a, b", (2.0**126, 2.0**127), 0.0),
    (
        "fma.rn.bf16 x, a, b, c",
        (0x3FC0, 0x3F81, 0xB000),
        0x3FC1,
    ),  # just under a tie, which float32 would make
    ("cvt.rn.bf16x2.f32 x, a, b", (1.0, -2.0), 0x3F80C000),
    ("cvt.rn.f16x2.f32 x, a, b", (1.0, -2.0), 0x3C00C000),
    ("cvt.rn.relu.bf16x2.f32 x, a, b", (1.0, -2.0), 0x3F800000),
    ("cvt.rn.f16.bf16 x, a", (0x3F80,), 0x3C00),
    ("cvt.rn.bf16.f16 x, a", (0x3C00,), 0x3F80),
    ("cvt.rn.bf16.s32 x, a", (-2,), 0xC000),
    ("cvt.rn.f16.u16 x, a", (1,), 0x3C00),
    ("cvt.rn.f32.s32 x, a", (-1,), -1.0),
    ("cvt.rn.f32.u32 x, a", (-1,), 2.0**32),
    ("cvt.rn.f32.s64 x, a", (2**40,), 2.0**40),
    ("cvt.rzi.s32.f32 x, a", (-2.7,), 0xFFFFFFFE),
    ("cvt.rzi.s32.f32 x, a", (1e20,), 0x7FFFFFFF),
    ("cvt.rzi.u32.f32 x, a", (-2.7,), 0),
    ("cvt.rzi.s32.f32 x, a", (NAN,), 0),
    ("set.gt.bf16x2.bf16x2 x, a, b", (0x4000C000, 0), 0x3F800000),
    ("set.gt.f16x2.f16x2 x, a, b", (0xC0004000, 0), 0x00003C00),
]


class Sources:
    """Three registers of the opcode's type. A packed one holds two values a lane."""

    def __init__(self, opcode, draw):
        self.opcode = opcode
        self.dtype = TYPES[opcode.rpartition(".")[2]]
        self.halves = 2 if opcode.endswith("x2") else 1
        self.values = draw(3, self.halves, LANES).to(self.dtype)

    def exact(self, function, count):
        return function(*self.values[:count].double())

    def registers(self):
        shifts = 16 * torch.arange(self.halves)[:, None]
        return (bits_of(self.values) << shifts).sum(1)

    def emulated(self, count, **conditions):
        x, _ = evaluate(f"{self.opcode} x, {', '.join('abc'[:count])}", *self.registers(), **conditions)
        return torch.stack([values_of(x >> 16 * half, self.dtype) for half in range(self.halves)])


def any_values(*shape):
    values = 3 * torch.randn(shape)
    values[:2, -1, : len(SPECIAL_VALUES[0])] = torch.tensor(SPECIAL_VALUES)
    return values


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


def first_column(table):
    return [row[0] for row in table]


@pytest.mark.parametrize(("opcode", "count", "function"), EXACT, ids=first_column(EXACT))
def test_a_rounded_result(opcode, count, function):
    sources = Sources(opcode, any_values)
    assert_same(sources.emulated(count), sources.exact(function, count).to(sources.dtype))


@pytest.mark.parametrize(("opcode", "count", "function", "bound"), APPROXIMATE, ids=first_column(APPROXIMATE))
def test_an_approximation_errs_either_way_within_its_bound(opcode, count, function, bound):
    sources = Sources(opcode, lambda *shape: 2 + torch.rand(shape))
    low, high = (sources.emulated(count, error_sign=sign).double() for sign in (-1, 1))
    for found in (low, high):
        torch.testing.assert_close(found, sources.exact(function, count), rtol=bound, atol=0)
    assert (low <= high).all()
    assert (low < high).any()


@pytest.mark.parametrize("kind", TYPES)
def test_comparisons(kind):
    sources = Sources(kind, any_values)
    a, b, _ = sources.values
    has_nan = a.isnan() | b.isnan()
    expected = {"nan": has_nan, "num": ~has_nan}
    for name, compare in ORDERED.items():
        expected |= {name: compare(a, b) & ~has_nan, f"{name}u": compare(a, b) | has_nan}
    results = "x|y" if sources.halves == 2 else "x"
    for name, holds in expected.items():
        found = evaluate(f"setp.{name}.{kind} {results}, a, b", *sources.registers())
        assert found[: sources.halves].tolist() == holds.tolist(), name


@pytest.mark.parametrize("kind", ["f16", "bf16"])
def test_conversions_of_16_bits(kind):
    dtype = TYPES[kind]
    limits = torch.finfo(dtype)
    ties = [1 + limits.eps / 2, 1 + 3 * limits.eps / 2, limits.tiny * limits.eps / 2]
    edges = [limits.max, limits.max * (1 + limits.eps / 2), limits.tiny / 3, -0.0, -INF, NAN]
    values = torch.randn(LANES) * 10.0 ** torch.randint(-8, 8, (LANES,))
    values[: len(ties + edges)] = torch.tensor(ties + edges)
    narrow, wide = evaluate(f"cvt.rn.{kind}.f32 x, a; cvt.f32.{kind} y, x", bits_of(values))
    assert_same(values_of(narrow, dtype), values.to(dtype))
    assert_same(values_of(wide, torch.float32), values.to(dtype).float())


@pytest.mark.parametrize(("statement", "sources", "expected"), ANSWERS, ids=first_column(ANSWERS))
def test_the_bits_of_a_special_case(statement, sources, expected):
    def bits(value):
        return int(bits_of(torch.tensor([value]))) if isinstance(value, float) else value

    x, _ = evaluate(statement, *map(bits, sources))
    assert hex(int(x[0]) & 0xFFFFFFFF) == hex(bits(expected))
