"""Fused kernels for visual reasoning. `vrkernels.nn` wraps them in modules."""

from . import compat, nn
from .backends import explain_backend, use_backend
from .ops.additive_attention import additive_attention
from .ops.conditional_relation import conditional_relation
from .ops.graph_attention import graph_attention
from .ops.lowrank_gcn import lowrank_gcn
from .ops.pair_scores import pair_scores
from .ops.propagate import propagate
from .ops.propagate_relations import RelationGraph, propagate_relations
from .ops.propagate_sparse import propagate_sparse
from .ops.sampler import sample_subsets
from .ops.soft_path import soft_path
from .ops.subset_pool import subset_gather, subset_pool
from .ops.word_walk import word_walk

__version__ = "0.2.0"
__all__ = [
    "RelationGraph",
    "additive_attention",
    "compat",
    "conditional_relation",
    "explain_backend",
    "graph_attention",
    "lowrank_gcn",
    "nn",
    "pair_scores",
    "propagate",
    "propagate_relations",
    "propagate_sparse",
    "sample_subsets",
    "soft_path",
    "subset_gather",
    "subset_pool",
    "use_backend",
    "word_walk",
]
