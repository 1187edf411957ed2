"""The traveler follows the guide's directions through the graph."""

import torch
from torch import Tensor, nn

from vrkernels.nn import SoftPath

from .config import SoftPathConfig
from .graph import Graph


class Traveler(nn.Module):
    """All paths and steps share its weights. A node's appeal at a step is a hidden layer on the
    node, the direction and their product; an edge adds its own features to that layer."""

    def __init__(self, config: SoftPathConfig, node_dim: int, edge_dim: int) -> None:
        super().__init__()
        self.node = nn.Linear(node_dim, config.hidden, bias=False)
        self.key = nn.Linear(node_dim, config.direction_dim, bias=False)
        self.direction = nn.Linear(config.direction_dim, config.hidden)
        self.match = nn.Linear(config.direction_dim, config.hidden, bias=False)
        nn.init.normal_(self.node.weight, std=0.3)
        nn.init.normal_(self.key.weight, std=0.5)

        moves, self.destinations = config.length - 1, config.destinations
        self.activation = torch.relu if config.activation == "relu" else torch.tanh
        self.walk = SoftPath(
            config.hidden,
            moves,
            edge_dim=edge_dim if moves else 0,
            norm=["softmax"] * (moves - 1) + [config.destinations] if moves else [],
            activation=config.activation,
            tied=True,
        )
        nn.init.uniform_(self.walk.weight, -(config.hidden**-0.5), config.hidden**-0.5)
        if self.walk.edge_weight is not None:
            nn.init.normal_(self.walk.edge_weight, std=0.3)

    def forward(self, graph: Graph, directions: Tensor) -> Tensor:
        """`directions [B, paths, T, direction_dim]` give each node's mass, `[B, paths, T, N]`."""
        B, paths = directions.shape[:2]
        key, node = self.key(graph.nodes)[:, None, None], self.node(graph.nodes)[:, None, None]

        def appeal(directions: Tensor) -> Tensor:
            hidden = self.match(key * directions[..., None, :])
            return hidden.add_(node).add_(self.direction(directions)[..., None, :]).flatten(0, 1)

        mask = graph.mask.repeat_interleave(paths, 0)
        logits = self.activation(appeal(directions[:, :, :1])[:, 0]) @ self.walk.weight[0]
        logits = (logits + self.walk.bias).masked_fill(~mask, torch.finfo(logits.dtype).min)
        if not self.walk.steps:
            mass = logits.sigmoid() if self.destinations == "sigmoid" else logits.softmax(-1) * mask
            return mass.view(B, paths, 1, -1)
        target = appeal(directions[:, :, 1:])
        edges = None if self.walk.edge_weight is None else graph.edges.repeat_interleave(paths, 0)
        path = self.walk(logits.softmax(-1), torch.zeros_like(target), target, edges, mask=mask)
        return path.unflatten(0, (B, paths))
