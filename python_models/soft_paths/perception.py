"""Node and edge features from the scene's image, by a CNN that is trained with the rest."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..core.errors import InputError
from .config import PathConfig
from .inputs import GraphBatch
from .schema import Schema

FEATURES = 32
_CHANNELS = (3, 16, 32, 32)  # each layer halves the side
_GRID = 3  # a box is read at this many points each way


def _read_boxes(maps: Tensor, boxes: Tensor) -> Tensor:
    """`maps [B, C, H, W]` and `boxes [B, K, 4]` give `[B, K, C * _GRID²]`."""
    along = (torch.arange(_GRID, device=maps.device) + 0.5) / _GRID
    shares = torch.stack(torch.meshgrid(along, along, indexing="xy"), -1).flatten(0, 1)
    points = torch.lerp(boxes[:, :, None, :2], boxes[:, :, None, 2:], shares)
    return F.grid_sample(maps.float(), 2 * points - 1, align_corners=False).movedim(1, 2).flatten(2)


class Perception(nn.Module):
    """A node's features are read from its box, and an edge's from the box around both its ends.

    With `image_features=added` they follow the annotated values and relations. With `alone`, values
    and relations are guessed from them instead, and only the boxes are taken from the annotation.
    """

    def __init__(self, config: PathConfig, schema: Schema) -> None:
        super().__init__()
        if schema.labels:
            raise InputError("image_features needs nodes with boxes, as in CLEVR, GQA and AI2D")
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise(_CHANNELS):
            layers += [
                nn.Conv2d(inputs, outputs, 4, stride=2, padding=1),
                nn.GroupNorm(4, outputs),
                nn.ReLU(),
            ]
        self.cnn = nn.Sequential(*layers)
        read = _CHANNELS[-1] * _GRID**2
        self.node = nn.Linear(read, FEATURES)
        self.edge = nn.Linear(read, FEATURES)
        self.offset = nn.Linear(4, FEATURES)  # the box around both does not say which is which
        self.alone = config.image_features == "alone"
        self.added_dim = 0 if self.alone else FEATURES
        self.attributes = [
            (len(values), name in schema.exclusive) for name, values in schema.attributes.items()
        ]
        self.to_values = nn.Linear(FEATURES, len(schema.values)) if self.alone else None
        self.to_relations = nn.Linear(FEATURES, len(schema.relations)) if self.alone else None

    def forward(self, batch: GraphBatch) -> GraphBatch:
        if batch.pictures is None:
            raise ValueError("a model with image_features needs a batch with pictures")
        pixels, boxes = batch.pictures
        maps = self.cnn(pixels / 127.5 - 1)
        source = boxes[:, :, None]
        target = boxes[:, None]
        around = torch.cat([source.minimum(target)[..., :2], source.maximum(target)[..., 2:]], -1)
        nodes = self.node(_read_boxes(maps, boxes)).float()
        edges = self.edge(_read_boxes(maps, around.flatten(1, 2))).unflatten(1, around.shape[1:3])
        edges = (edges + self.offset(10 * (target - source))).float()
        if self.to_values is None or self.to_relations is None:
            nodes = torch.cat([batch.nodes, nodes.tanh()], -1)
            edges = torch.cat([batch.relations, edges.sigmoid()], -1)
        else:
            parts = self.to_values(nodes.tanh()).float().split([size for size, _ in self.attributes], -1)
            chances = [
                p.softmax(-1) if one else p.sigmoid()
                for p, (_, one) in zip(parts, self.attributes, strict=True)
            ]
            nodes = torch.cat(chances, -1)
            edges = self.to_relations(edges.tanh()).float().sigmoid()
        # PyTorch 2.11 cannot compile `_replace`.
        seen = nodes * batch.mask[..., None], batch.age, batch.positions, edges, batch.mask
        return GraphBatch(batch.words, *seen, batch.options, batch.option_mask, batch.labels, batch.pictures)
