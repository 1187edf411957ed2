"""Seeded calls of the operators that have no weights: sampling, pooling and walks."""

from typing import Any

import torch

from ..ops.word_walk import OPERATIONS
from .cases import Case, draw_subsets, leaf, ragged, random_edges, subset_sizes


def sampler_case(n: int, t: int, batch: int, *, sizes: tuple[int, ...] | None = None) -> Case:
    arguments = {
        "n": n,
        "sizes": sizes or subset_sizes(n, None, None),
        "t": t,
        "batch": batch,
        "device": torch.get_default_device(),
    }
    return Case("sample_subsets", arguments)


def pool_case(
    B: int, n: int, d: int, t: int, *, S: int | None = None, k: int | None = None, **options: Any
) -> Case:
    subsets = draw_subsets(n, subset_sizes(n, S, k), t)
    return Case("subset_pool", {"x": leaf(B, n, d), "subsets": subsets, **options})


def gather_case(B: int, n: int, d: int, t: int, *, k: int | None = None) -> Case:
    subsets = draw_subsets(n, subset_sizes(n, 1, k), t)
    return Case("subset_gather", {"x": leaf(B, n, d), "subsets": subsets[:, 0]})


def propagate_case(
    B: int, N: int, T: int, *, masked: bool = False, density: float = 1.0, **options: Any
) -> Case:
    arguments = {
        "start": torch.randn(B, N).softmax(1).requires_grad_(),
        "logits": leaf(B, T - 1, N, N),
        "mask": ragged(B, N) if masked else None,
        "edge_mask": random_edges(B, N, N, density),
    }
    return Case("propagate", arguments | options)


def sparse_case(nodes: int, edges: int, T: int, *, shuffled: bool = False, **options: Any) -> Case:
    """Edges are sorted by their source, unless `shuffled`."""
    source, target = torch.randint(nodes, (2, edges))
    arguments = {
        "start": torch.rand(nodes).requires_grad_(),
        "edge_index": torch.stack([source if shuffled else source.sort().values, target]),
        "logits": leaf(T - 1, edges),
    }
    return Case("propagate_sparse", arguments | options)


def word_walk_case(B: int, S: int, N: int, R: int, *, masked: bool = False) -> Case:
    """`masked` pads both the nodes and the steps."""
    arguments = {
        "operations": torch.randn(B, S, len(OPERATIONS)).softmax(2).requires_grad_(),
        "relations": torch.randn(B, S, R).softmax(2).requires_grad_(),
        "filters": (4 + 3 * torch.randn(B, S, N)).sigmoid().requires_grad_(),
        "edges": (torch.rand(B, N, N, R) < 0.4).float(),
        "mask": ragged(B, N) if masked else None,
        "step_mask": ragged(B, S) if masked else None,
    }
    return Case("word_walk", arguments)


def pair_scores_case(B: int, N: int, S: int, h: int, *, E: int = 0, **options: Any) -> Case:
    arguments = {"a": leaf(B, N, h), "b": leaf(B, S, h), "weight": leaf(h, scale=h**-0.5)}
    if E:
        arguments |= {"edges": torch.randn(B, N, S, E), "edge_weight": leaf(h, E, scale=0.3)}
    units = B * N * S * h
    return Case("pair_scores", arguments | options, 4 * units * E, units)
