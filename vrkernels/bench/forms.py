"""Each operator as ours, and in the three PyTorch forms that it has to beat.

`eager` is the reference: batched, with constants hoisted and the low rank exploited. `compiled`
is that under `torch.compile`. `tuned` adds an expert's CPU tricks: oneDNN products, cache-sized
chunks and in-place sigmoids; and for typed edges, sparse products.
"""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..backends import use_backend
from ..ops.sampler import sample_subsets
from ..ops.subset_pool import subset_gather, subset_pool
from .sparse_products import SparseProducts

Operator = Callable[..., Any]
Form = Callable[[str], Operator]  # from an operator's name
_CACHED_UNITS = 2**20  # 4 MB in float32


def onednn_linear(x: Tensor, weight: Tensor) -> Tensor:
    """`x @ weight.T` as a channels-last 1x1 convolution, which PyTorch hands to oneDNN."""
    batch = 1 if x[..., 0].numel() % 16 else 16  # on one thread, smaller batches bypass oneDNN
    image = x.reshape(batch, -1, 1, x.shape[-1]).permute(0, 3, 1, 2)
    return F.conv2d(image, weight[:, :, None, None]).permute(0, 2, 3, 1).view(*x.shape[:-1], -1)


def _per_size_product(rows: Tensor, weight: Tensor) -> Tensor:
    pairs = zip(rows.unbind(), weight.unbind(), strict=True)
    return torch.stack([onednn_linear(*pair) for pair in pairs])


def _project(hidden: Tensor, weight: Tensor, dropout_p: float) -> Tensor:
    """Dropout's scale goes into the weight, which is the smaller tensor."""
    kept = hidden * torch.rand_like(hidden).ge_(dropout_p) if dropout_p else hidden
    return onednn_linear(kept, weight / (1 - dropout_p))


def _pair_scores(
    source: Tensor,
    target: Tensor,
    weight: Tensor,
    activation: str = "tanh",
    edges: Tensor | None = None,
    edge_weight: Tensor | None = None,
    negative_slope: float = 0.2,
) -> Tensor:
    """A few samples at a time, so that their hidden units stay in the cache."""
    is_tanh = activation == "tanh"
    scale = 2 if is_tanh else 1  # tanh(x) = 2 sigmoid(2x) - 1
    activations: dict[str, Operator] = {
        "tanh": torch.sigmoid_,
        "relu": torch.relu_,
        "leaky_relu": partial(F.leaky_relu, negative_slope=negative_slope, inplace=negative_slope > 0),
    }
    chunk = max(1, _CACHED_UNITS // (source.shape[1] * target[0].numel()))
    parts = []
    edge_chunks = () if edges is None else edges.split(chunk)
    chunks = zip((scale * source).split(chunk), (scale * target).split(chunk), strict=True)
    for index, (sources, targets) in enumerate(chunks):
        hidden = sources[:, :, None] + targets[:, None]
        if edge_weight is not None:
            hidden += F.linear(edge_chunks[index], scale * edge_weight)
        parts.append(activations[activation](hidden) @ (scale * weight))
    return torch.cat(parts) - weight.sum() * is_tanh


_TUNING: dict[str, dict[str, Operator]] = {
    "conditional_relation": {"product": _per_size_product},
    "lowrank_gcn": {"project": _project},
    "additive_attention": {"score": _pair_scores},
    "pair_scores": {"score": _pair_scores},
    "soft_path": {"score": _pair_scores},
}
# Their references take other arguments than they do, so they are called with that backend forced.
_WITHOUT_OWN_REFERENCE: dict[str, Operator] = {
    "sample_subsets": sample_subsets,
    "subset_gather": subset_gather,
    "subset_pool": subset_pool,
}


def ours(operator: str) -> Operator:
    return getattr(importlib.import_module("vrkernels"), operator)


def _reference(operator: str, prepare: Callable[[Operator], Operator]) -> Operator:
    if operator in _WITHOUT_OWN_REFERENCE:
        return use_backend("reference")(prepare(_WITHOUT_OWN_REFERENCE[operator]))
    return prepare(getattr(importlib.import_module(f"vrkernels.ops.{operator}.reference"), operator))


def eager(operator: str) -> Operator:
    return _reference(operator, lambda function: function)


def compiled(operator: str) -> Operator:
    torch.compiler.reset()  # each case gets code for its own shapes
    return _reference(operator, partial(torch.compile, fullgraph=True, dynamic=False))


def tuned(operator: str) -> Operator:
    """The same as `eager` for an operator that none of the tricks apply to."""
    if operator == "propagate_relations":
        return SparseProducts()
    return partial(eager(operator), **_TUNING.get(operator, {}))


FORMS: dict[str, Form] = {"ours": ours, "eager": eager, "compiled": compiled, "tuned": tuned}
