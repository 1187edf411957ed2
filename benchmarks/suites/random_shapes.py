"""Does `auto` ever lose? Seeded random shapes, far from the papers' as well as near them."""

import math
from collections.abc import Callable, Iterator
from random import Random
from typing import Any

import torch

import vrkernels
from vrkernels.bench import cases, forms, primitive_cases, runner
from vrkernels.bench.cases import Case

from . import Bench, Rows

SEED = 1  # not among those whose shapes chose the rules of `auto`
SHAPES_AN_OPERATOR = 12
MOST_WORK = 3e8  # roughly in multiplications; larger draws are made again, to keep a step short
DTYPES = (torch.float32, torch.float32, torch.bfloat16, torch.float16)
Work = Callable[..., float]

# For each builder: the range of each size, up to ten times the papers', and an estimate of the work.
RANGES: list[tuple[Callable[..., Case], dict[str, tuple[int, int]], Work]] = [
    (
        cases.relation_case,
        {"B": (1, 320), "clips": (1, 80), "n": (3, 160), "K": (1, 120), "d": (1, 5120), "t": (1, 20)},
        lambda B, clips, n, K, d, t: n * (B * clips * t * (K * d * (d + n + 50) + n * n) + 20 * d * d),
    ),
    (
        cases.gcn_case,
        {"B": (1, 640), "N": (1, 1000), "d": (1, 5120), "r": (1, 40), "layers": (1, 80)},
        lambda B, N, d, r, layers: layers * d * (B * (N + r) * (d + r + 50) + 20 * d),
    ),
    (
        cases.attention_case,
        {"B": (1, 640), "N": (1, 1000), "S": (1, 300), "h": (1, 5120), "d": (1, 5120)},
        lambda B, N, S, h, d: B * (N * S * (40 * h + d + 200) + 40 * (N + S) * d),
    ),
    (
        cases.path_case,
        {"B": (1, 2560), "N": (1, 1000), "T": (2, 40), "h": (1, 1280), "E": (0, 300)},
        lambda B, N, T, h, E: B * N * N * T * (h * (40 + E) + 10 * E + 200),
    ),
    (
        primitive_cases.propagate_case,
        {"B": (1, 2560), "N": (1, 1000), "T": (2, 40)},
        lambda B, N, T: 100 * B * N * N * T,
    ),
    (
        primitive_cases.sparse_case,
        {"nodes": (1, 10**6), "edges": (1, 10**7), "T": (2, 40)},
        lambda nodes, edges, T: 100 * (nodes + edges) * T,
    ),
    (
        primitive_cases.word_walk_case,
        {"B": (1, 1280), "S": (1, 450), "N": (1, 1000), "R": (1, 80)},
        lambda B, S, N, R: S * (B * N * (N * (R + 20) + 1000) + 10**6),
    ),
    (
        primitive_cases.pool_case,
        {"B": (1, 2560), "n": (3, 160), "d": (1, 5120), "t": (1, 20)},
        lambda B, n, d, t: 20 * B * n * n * t * (d + 8),
    ),
]


# Options are drawn as well, each value as likely as any other.
_FLAG = (False, True)
OPTIONS: dict[Callable[..., Case], dict[str, tuple[Any, ...]]] = {
    cases.relation_case: {"form": ("additive", "multiplicative"), "gated": _FLAG, "shared": _FLAG},
    cases.gcn_case: {"masked": _FLAG, "tied": _FLAG, "dropout_p": (0.0, 0.15)},
    cases.attention_case: {"masked": _FLAG, "activation": ("tanh", "relu")},
    cases.path_case: {"masked": _FLAG, "activation": ("tanh", "relu"), "norm": ("softmax", "sigmoid")},
    primitive_cases.word_walk_case: {"masked": _FLAG},
    primitive_cases.pool_case: {"reduce": ("mean", "max")},
}


def _draw_size(random: Random, low: int, high: int) -> int:
    """Each order of magnitude is as likely as any other."""
    return round(math.exp(random.uniform(math.log(low + 1), math.log(high + 1)))) - 1


def random_cases(seed: int, count: int) -> Iterator[tuple[str, Case]]:
    """`count` for each operator, with their descriptions."""
    random = Random(seed)
    for build, ranges, work in RANGES:
        made = 0
        while made < count:
            sizes: dict[str, Any] = {name: _draw_size(random, *bounds) for name, bounds in ranges.items()}
            if work(**sizes) > MOST_WORK:
                continue
            made += 1
            sizes |= {name: random.choice(values) for name, values in OPTIONS.get(build, {}).items()}
            dtype = random.choice(DTYPES)
            case = build(**sizes).to(dtype=dtype)
            shape = " ".join(f"{name}={size}" for name, size in sizes.items())
            yield f"{case.operator}, {shape}, {str(dtype).removeprefix('torch.')}", case


def contestants(case: Case) -> dict[str, forms.Operator]:
    public = forms.ours(case.operator)
    return {name: vrkernels.use_backend(name)(public) for name in ("auto", "reference")}


def random_shapes(bench: Bench) -> Rows:
    """Training steps. The suite draws its own dtypes."""
    for name, case in random_cases(seed=SEED, count=SHAPES_AN_OPERATOR):
        case = case.to(bench.device)
        yield name, bench.time(runner.training_steps(contestants(case), case))
