"""The node and edge features that a traveler walks on."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..data.graph.schema import Schema
from .batches import GraphBatch
from .config import SoftPathConfig


class Graph(NamedTuple):
    nodes: Tensor  # [B, N, node_dim], beginning with the schema's values
    edges: Tensor  # [B, N, N, edge_dim]
    mask: Tensor  # [B, N]


class GraphBuilder:
    """Nodes hold their values and, in a video, their age. Edges hold the scene's relations, a flag
    for each attribute that both ends share, and optionally compass directions.

    With softmax destinations, a last, empty node takes the mass of a path that finds nothing.
    """

    def __init__(self, config: SoftPathConfig, schema: Schema) -> None:
        self.compass, self.with_nothing = config.compass, config.destinations == "softmax"
        self.ages = schema.frames if schema.frames > 1 else 0
        self.attributes = [schema.columns(name) for name in schema.exclusive]
        self.node_dim = len(schema.values) + self.ages + self.with_nothing
        self.edge_dim = len(schema.relations) + len(self.attributes) + 4 * self.compass

    def nodes(self, batch: GraphBatch) -> tuple[Tensor, Tensor]:
        nodes, mask = batch.nodes, batch.mask
        if self.ages:
            age = F.one_hot(batch.age.clamp(max=self.ages - 1), self.ages) * mask[..., None]
            nodes = torch.cat([nodes, age.to(nodes.dtype)], -1)
        if self.with_nothing:
            nodes, mask = F.pad(nodes, (0, 1, 0, 1)), F.pad(mask, (0, 1), value=True)
            nodes[:, -1, -1] = 1
        return nodes, mask

    def __call__(self, batch: GraphBatch, likeness: bool = True) -> Graph:
        values = batch.nodes
        others = (1 - torch.eye(values.shape[1], device=values.device)) * likeness
        flags = [(values[..., c] @ values[..., c].mT * others)[..., None] for c in self.attributes]
        if self.compass:
            offset = batch.positions[:, None] - batch.positions[:, :, None]
            flags += [(offset < 0).float(), (offset > 0).float()]
        edges = torch.cat([batch.relations, *flags], -1)
        nodes, mask = self.nodes(batch)
        return Graph(nodes, F.pad(edges, (0, 0, 0, 1, 0, 1)) if self.with_nothing else edges, mask)
