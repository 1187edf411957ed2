"""Seeded operator calls at the papers' shapes.

Sizes have the names of the operators' docstrings, which is also how `vrkernels bench --shape` takes them.
A multiply-add of a product counts 6 operations: 2 in forward, and 2 for each operand's gradient.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..backends import use_backend
from ..ops.propagate.reference import allowed_edges
from ..ops.sampler import sample_subsets
from .case import Case, leaf
from .graph_cases import graph_attention_case, relations_case


def ragged(batch: int, length: int) -> Tensor:
    """A mask that keeps the first half or more of each sample."""
    return torch.arange(length) < torch.randint((length + 1) // 2, length + 1, (batch, 1))


def random_edges(batch: int, rows: int, columns: int, density: float) -> Tensor | None:
    if not 0 <= density <= 1:
        raise ValueError(f"density must be from 0 to 1, not {density}")
    return torch.rand(batch, rows, columns) < density if density < 1 else None


def count_kept(mask: Tensor | None, *shape: int) -> int:
    """How many entries of `shape` the mask keeps. One on the meta device has no values, and keeps all."""
    return math.prod(shape) if mask is None or mask.is_meta else int(mask.expand(shape).sum())


def subset_sizes(n: int, S: int | None, k: int | None) -> range:
    """S sizes from k downwards; by default HCRN's, from n - 1 to 2."""
    if k is None:
        k = max(n - 1 if n > 2 else n, S or 1)
    if S is None:
        S = max(k - 1, 1)
    if not S <= k <= n:
        raise ValueError(f"subsets have S sizes from k downwards, so S <= k <= n; not S={S}, k={k}, n={n}")
    return range(k, k - S, -1)


def draw_subsets(n: int, sizes: range, t: int, batch: int = 1) -> Tensor:
    with use_backend("auto"):  # a forced GPU backend could not draw them on the CPU
        return sample_subsets(n, sizes, t, batch=batch)


def relation_case(
    B: int, clips: int, n: int, K: int, d: int, t: int,
    *, gated: bool = False, form: str = "additive", C: int = 1, shared: bool = False,
    e: int | None = None, S: int | None = None, k: int | None = None,
) -> Case:  # fmt: skip
    """Each clip has its own subsets; a `shared` condition serves all clips of a sample."""
    sizes = subset_sizes(n, S, k)
    subsets = draw_subsets(n, sizes, t, clips)
    S = len(sizes)
    e = e or d
    conditions = 1 if shared else clips
    fan_in = (1 + C * (2 if form == "multiplicative" else 1)) * d
    arguments = {"x": leaf(B, clips, n, K, d), "cond": leaf(B, conditions, C, d), "subsets": subsets}
    for prefix in ("", "gate_") if gated else ("",):
        arguments[f"{prefix}weight"] = leaf(S, e, fan_in, scale=fan_in**-0.5)
        arguments[f"{prefix}bias"] = leaf(S, e, scale=0.1)
    drawn = count_kept(subsets[..., 0] >= 0, clips, S, t)
    pooled_inputs = drawn * K * d
    condition_inputs = S * conditions * C * d  # once for each distinct condition
    # A condition multiplies each row or is folded into the weight, whichever is less work.
    product_inputs = min(C * pooled_inputs, condition_inputs) if form == "multiplicative" else 0
    flops = 6 * (1 + gated) * B * e * (pooled_inputs + condition_inputs + product_inputs)
    return Case("conditional_relation", {**arguments, "form": form}, flops)


def gcn_case(
    B: int, N: int, d: int, r: int, layers: int,
    *, dropout_p: float = 0.0, masked: bool = False, tied: bool = True,
) -> Case:  # fmt: skip
    stack = () if tied else (layers,)
    mask = ragged(B, N) if masked else None
    arguments = {
        "x": leaf(B, N, d),
        "factor": torch.randn(B, N, r).softmax(1).requires_grad_(),
        "w1": leaf(*stack, d, d, scale=d**-0.5),
        "b1": leaf(*stack, d, scale=0.1),
        "w2": leaf(*stack, d, d, scale=d**-0.5),
        "layers": layers,
        "dropout_p": dropout_p,
        "mask": mask,
    }
    return Case("lowrank_gcn", arguments, 6 * layers * (count_kept(mask, B, N) + B * r) * d * d)


def attention_case(
    B: int, N: int, S: int, h: int,
    *, masked: bool = False, H: int | None = None, d: int | None = None, density: float = 1.0,
    gated: bool = True, **options: Any,
) -> Case:  # fmt: skip
    """`masked` pads the keys, and a `density` below 1 keeps that share of the pairs."""
    heads = (H,) if H else ()
    d = d or h
    mask = ragged(B, S) if masked else None
    pair_mask = None if mask is None else mask[:, None]
    if (edges := random_edges(B, N, S, density)) is not None:
        pair_mask = edges if pair_mask is None else edges & pair_mask
        mask = pair_mask
    arguments = {
        "query": leaf(B, *heads, N, h),
        "key": leaf(B, *heads, S, h),
        "weight": leaf(*heads, h, scale=h**-0.5),
        "value": leaf(B, *heads, S, d),
        "gate": torch.rand(B, S).requires_grad_() if gated else None,
        "mask": mask,
    }
    pairs = (H or 1) * count_kept(pair_mask, B, N, S)
    return Case("additive_attention", arguments | options, 6 * pairs * d, pairs * h)


def path_case(
    B: int, N: int, T: int, h: int,
    *, E: int = 0, masked: bool = False, sparse: bool = False, density: float = 1.0, **options: Any,
) -> Case:  # fmt: skip
    """`density` is the share of the edges that exist; `sparse` stands for 0.4."""
    mask = ragged(B, N) if masked else None
    arguments = {
        "start": torch.randn(B, N).softmax(1).requires_grad_(),
        "source": leaf(B, T - 1, N, h),
        "target": leaf(B, T - 1, N, h),
        "weight": leaf(T - 1, h, scale=h**-0.5),
        "bias": leaf(T - 1),
        "mask": mask,
        "edge_mask": random_edges(B, N, N, 0.4 if sparse else density),
    }
    if E:
        arguments |= {"edges": torch.randn(B, N, N, E), "edge_weight": leaf(T - 1, h, E, scale=0.3)}
    units = count_kept(allowed_edges(mask, arguments["edge_mask"]), B, N, N) * (T - 1) * h
    return Case("soft_path", arguments | options, 4 * units * E, units)  # `edges` takes no gradient


CASES: dict[str, Callable[[], Case]] = {
    "crn-clip": lambda: relation_case(32, 8, 16, 1, 512, 1),
    "crn-clip-gated": lambda: relation_case(32, 8, 14, 1, 512, 1, gated=True, shared=True),
    "crn-video": lambda: relation_case(32, 1, 8, 12, 512, 2, form="multiplicative"),
    "gcn-clevr": lambda: gcn_case(64, 14, 512, 1, 8, dropout_p=0.15),
    "gcn-gqa": lambda: gcn_case(32, 100, 512, 1, 8, dropout_p=0.15),
    "gcn-vqa": lambda: gcn_case(64, 36, 512, 4, 4, dropout_p=0.15, masked=True, tied=False),
    "binding-clevr": lambda: attention_case(64, 14, 30, 512, masked=True),
    "binding-gqa": lambda: attention_case(32, 100, 20, 512),
    "path-clevr": lambda: path_case(256, 10, 4, 128, E=9, masked=True, activation="relu"),
    "path-gqa": lambda: path_case(32, 100, 4, 128),
    "kg-metaqa": lambda: relations_case(64, 43_234, 134_741, 9),
    "kg-wn18rr": lambda: relations_case(4, 40_943, 86_835, 11, d=64),
    "kg-fb15k237": lambda: relations_case(4, 14_541, 272_115, 237, d=64),
    "gat-arxiv": lambda: graph_attention_case(169_343, 1_166_243, 4, 32),
    "gat-cora": lambda: graph_attention_case(2_708, 10_556, 8, 8),
    "gat-molecules": lambda: graph_attention_case(3_328, 6_912, 4, 32, F=16),
}


def seeded(build: Callable[[], Case]) -> Case:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return build()


def build_case(name: str) -> Case:
    return seeded(CASES[name])
