"""The node and edge features that a path runs on."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..core.text import NAME
from .config import PathConfig
from .inputs import GraphBatch
from .schema import Schema

_COMPASS = ("leftwards", "upwards", "rightwards", "downwards")


class Graph(NamedTuple):
    nodes: Tensor  # [B, N, node_dim], beginning with the schema's values
    edges: Tensor  # [B, N, N, edge_dim]
    mask: Tensor  # [B, N]


def reversed_name(relation: str) -> str:
    return f"{relation} (reversed)"


def compass_flags(positions: Tensor) -> Tensor:
    """`[B, N, N, 4]`, from and to."""
    offset = positions[:, None] - positions[:, :, None]
    return torch.cat([offset < 0, offset > 0], -1).float()


class GraphBuilder:
    """Nodes hold their values and, in a video, their age. Edges hold the scene's relations, a flag
    for each attribute that both ends share, and optionally compass directions.

    With softmax destinations, a last, empty node takes the mass of a path that finds nothing.

    In one's own graphs an edge is followed either way. As CLEVR's "left" leads to what is left of a
    node, "feeds" leads to what feeds it, and "feeds (reversed)" to what it feeds.

    Attributes:
        node_names, edge_names: what each feature stands for.
    """

    def __init__(self, config: PathConfig, schema: Schema, image_dim: int = 0) -> None:
        self.compass = config.compass
        self.with_nothing = config.destinations == "softmax"
        self.ages = schema.frames if schema.frames > 1 else 0
        self.both_ways = bool(schema.labels)
        shared = [name for name in schema.exclusive if name != NAME] if config.likeness else []
        self.attributes = [schema.columns(name) for name in shared]

        seen = [f"<image {number}>" for number in range(image_dim)]
        self.node_names = [*schema.values, *seen, *(f"<age {age}>" for age in range(self.ages))]
        self.node_names += ["<nothing>"] * self.with_nothing
        self.edge_names = [*schema.relations, *seen]
        self.edge_names += [reversed_name(name) for name in self.edge_names] * self.both_ways
        self.edge_names += [f"<same {name}>" for name in shared]
        self.edge_names += [f"<{name}>" for name in _COMPASS] * self.compass
        self.node_dim = len(self.node_names)
        self.edge_dim = len(self.edge_names)

    def nodes(self, batch: GraphBatch) -> tuple[Tensor, Tensor]:
        nodes = batch.nodes
        mask = batch.mask
        if self.ages:
            ages = torch.arange(self.ages, device=mask.device)
            age = (batch.age.clamp(max=self.ages - 1)[..., None] == ages) & mask[..., None]
            nodes = torch.cat([nodes, age.to(nodes.dtype)], -1)
        if self.with_nothing:
            is_nothing = F.pad(torch.zeros_like(nodes[..., :1]), (0, 0, 0, 1), value=1.0)
            nodes = torch.cat([F.pad(nodes, (0, 0, 0, 1)), is_nothing], -1)
            mask = F.pad(mask, (0, 1), value=True)
        return nodes, mask

    def __call__(self, batch: GraphBatch, likeness: bool = True) -> Graph:
        values = batch.nodes
        flags = [batch.relations.transpose(1, 2), batch.relations] if self.both_ways else [batch.relations]
        others = (1 - torch.eye(values.shape[1], device=values.device)) * float(likeness)
        flags += [(values[..., c] @ values[..., c].mT * others)[..., None] for c in self.attributes]
        if self.compass:
            flags.append(compass_flags(batch.positions))
        edges = torch.cat(flags, -1)
        nodes, mask = self.nodes(batch)
        return Graph(nodes, F.pad(edges, (0, 0, 0, 1, 0, 1)) if self.with_nothing else edges, mask)
