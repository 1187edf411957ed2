from typing import Any

import torch
from torch import Tensor

from ..._native import run_cpu
from ..registry import Gradients
from . import Pairs

# Runs of samples whose weight gradients are summed apart. Fixed, so that the bits do not depend
# on the number of threads.
_CHUNKS = 64


def _arguments(pairs: Pairs) -> dict[str, Any]:
    transposed = None if pairs.edge_weight is None else pairs.edge_weight.mT.contiguous()
    return pairs._asdict() | {"edge_weight": transposed}


def score(pairs: Pairs, scores: Tensor, packed: bool = False) -> None:
    """With `packed`, each row begins with its unmasked pairs, which saves scattering and gathering them."""
    if pairs.source_mask is not None or pairs.target_mask is not None or pairs.edge_mask is not None:
        scores.zero_()  # the kernel skips masked pairs
    run_cpu("pair_scores_forward", **_arguments(pairs), scores=scores, packed=packed)


def score_backward(
    pairs: Pairs, grad_scores: Tensor, with_edges: bool = False, packed: bool = False
) -> Gradients:
    B, T, _, h = pairs.source.shape
    zeros = pairs.weight.new_zeros
    chunks = min(B, _CHUNKS)
    found: Gradients = {"source": torch.empty_like(pairs.source), "target": torch.empty_like(pairs.target)}
    partial = {"weight": zeros(chunks, T, h)}
    if pairs.edges is not None:
        partial["edge_weight"] = zeros(chunks, T, pairs.edges.shape[3], h)
        if with_edges:
            # Threads share samples. Where those are few, they also share two runs of steps.
            runs = 2 if B < 4 and T > 1 else 1
            partial["edges"] = zeros(runs, *pairs.edges.shape)
    buffers = {f"grad_{name}": grad for name, grad in {**found, **partial}.items()}
    run_cpu("pair_scores_backward", **_arguments(pairs), **buffers, grad_scores=grad_scores, packed=packed)
    found["weight"] = partial["weight"].sum(0)
    if "edge_weight" in partial:
        found["edge_weight"] = partial["edge_weight"].sum(0).mT
    if "edges" in partial:
        found["edges"] = partial["edges"].sum(0) if runs > 1 else partial["edges"][0]
    return found
