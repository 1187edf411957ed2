"""Thin modules: each owns parameters and calls an operator."""

from .attention import AdditiveAttention
from .gat import DenseGATv2
from .gcn import LowRankGCN
from .log_unit import LOGOutput, LOGUnit
from .path import SoftPath
from .relation import ConditionalRelation
from .relational_conv import RelationalConv
from .subsets import SubsetSampler

__all__ = [
    "AdditiveAttention",
    "ConditionalRelation",
    "DenseGATv2",
    "LOGOutput",
    "LOGUnit",
    "LowRankGCN",
    "RelationalConv",
    "SoftPath",
    "SubsetSampler",
]
