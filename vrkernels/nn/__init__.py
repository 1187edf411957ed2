"""Thin modules: each owns parameters and calls an operator."""

from typing import TYPE_CHECKING, Any

from .attention import AdditiveAttention
from .gat import DenseGATv2
from .gcn import LowRankGCN
from .log_unit import LOGOutput, LOGUnit
from .path import SoftPath
from .relation import ConditionalRelation
from .relational_conv import RelationalConv
from .subsets import SubsetSampler

if TYPE_CHECKING:
    from .gat_conv import GATv2Conv

__all__ = [
    "AdditiveAttention",
    "ConditionalRelation",
    "DenseGATv2",
    "GATv2Conv",
    "LOGOutput",
    "LOGUnit",
    "LowRankGCN",
    "RelationalConv",
    "SoftPath",
    "SubsetSampler",
]


def __getattr__(name: str) -> Any:
    """`GATv2Conv` imports PyTorch Geometric, which takes seconds, so it waits until it is asked for."""
    if name != "GATv2Conv":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .gat_conv import GATv2Conv

    return GATv2Conv
