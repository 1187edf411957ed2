"""The traveler follows the guide's directions through the graph."""

from typing import Any

import torch
from torch import Tensor, nn

import vrkernels
from vrkernels.nn import SoftPath

from ..graph import Graph
from .config import SlotsConfig
from .switches import SCORE, THRESHOLD, pair_switches, switches, twinned


def _new_walk(config: SlotsConfig, edge_dim: int, tied: bool) -> SoftPath:
    moves = config.length - 1
    walk = SoftPath(
        config.hidden,
        moves,
        edge_dim=edge_dim if moves else 0,
        norm=["softmax"] * (moves - 1) + [config.destinations] if moves else [],
        activation=config.activation,
        tied=tied,
    )
    nn.init.uniform_(walk.weight, -(config.hidden**-0.5), config.hidden**-0.5)
    if walk.edge_weight is not None:
        nn.init.normal_(walk.edge_weight, std=0.3)
    return walk


def _among_real_nodes(logits: Tensor, graph: Graph) -> Tensor:
    return logits.masked_fill(~graph.mask[:, None], torch.finfo(logits.dtype).min)


def _stay(destinations: str, graph: Graph, start: Tensor) -> Tensor:
    """A path of one node ends where it starts."""
    start = _among_real_nodes(start, graph)
    mass = start.sigmoid() if destinations == "sigmoid" else start.softmax(-1) * graph.mask[:, None]
    return mass[:, :, None]


def _follow(walk: SoftPath, graph: Graph, start: Tensor, source: Tensor, target: Tensor) -> Tensor:
    """Each node's mass, from logits `start [B, paths, N]` and both ends' `[B, paths, T - 1, N, h]`."""
    B, paths = start.shape[:2]
    start = _among_real_nodes(start, graph)
    mask = graph.mask.repeat_interleave(paths, 0)
    edges = None if walk.edge_weight is None else graph.edges.repeat_interleave(paths, 0)
    path = walk(start.softmax(-1).flatten(0, 1), source.flatten(0, 1), target.flatten(0, 1), edges, mask=mask)
    return path.unflatten(0, (B, paths))


class Traveler(nn.Module):
    """All paths and steps share its weights. A node's appeal at a step is a hidden layer on the
    node, the direction and their product; an edge adds its own features to that layer."""

    def __init__(self, config: SlotsConfig, node_dim: int, edge_dim: int) -> None:
        super().__init__()
        self.node = nn.Linear(node_dim, config.hidden, bias=False)
        self.key = nn.Linear(node_dim, config.direction_dim, bias=False)
        self.direction = nn.Linear(config.direction_dim, config.hidden)
        self.match = nn.Linear(config.direction_dim, config.hidden, bias=False)
        nn.init.normal_(self.node.weight, std=0.3)
        nn.init.normal_(self.key.weight, std=0.5)
        self.destinations = config.destinations
        self.activation = torch.relu if config.activation == "relu" else torch.tanh
        self.walk = _new_walk(config, edge_dim, tied=True)

    def forward(self, graph: Graph, directions: Tensor) -> Tensor:
        """`directions [B, paths, T, direction_dim]` give each node's mass, `[B, paths, T, N]`."""
        key = self.key(graph.nodes)[:, None, None]
        node = self.node(graph.nodes)[:, None, None]

        def appeal(directions: Tensor) -> Tensor:
            hidden = self.match(key * directions[..., None, :])
            return hidden.add_(node).add_(self.direction(directions)[..., None, :])

        start = self.activation(appeal(directions[:, :, :1])[:, :, 0]) @ self.walk.weight[0] + self.walk.bias
        if not self.walk.steps:
            return _stay(self.destinations, graph, start)
        target = appeal(directions[:, :, 1:])
        return _follow(self.walk, graph, start, torch.zeros_like(target), target)


class PaperTraveler(nn.Module):
    """The paper's Eqs. 6 and 8, with a hidden layer. Each step has its own weights, and scores an edge
    from the direction, the edge's features and those of both its ends."""

    def __init__(self, config: SlotsConfig, node_dim: int, edge_dim: int) -> None:
        super().__init__()
        steps = config.length
        hidden = config.hidden
        self.source = nn.Parameter(0.3 * torch.randn(steps - 1, node_dim, hidden))
        self.target = nn.Parameter(0.3 * torch.randn(steps, node_dim, hidden))
        self.directions = nn.ModuleList(nn.Linear(config.direction_dim, hidden) for _ in range(steps))
        self.start = nn.Linear(hidden, 1)
        self.destinations = config.destinations
        self.activation = torch.relu if config.activation == "relu" else torch.tanh
        self.walk = _new_walk(config, edge_dim, tied=False)
        self.starts_as_switches = config.switches
        if config.switches:
            self._start_as_switches()

    @torch.no_grad()
    def _start_as_switches(self) -> None:
        _, node_dim, units = self.target.shape
        edge_dim = 0 if self.walk.edge_weight is None else self.walk.edge_weight.shape[-1]
        half = (units + 1) // 2
        self.target[0] = twinned(switches(node_dim, half), units)
        steers: Any = self.directions
        steers[0].bias.fill_(THRESHOLD)
        for move in range(self.walk.steps):
            of_pair, biases = (twinned(part, units) for part in pair_switches(node_dim, edge_dim, half))
            steers[move + 1].bias.copy_(biases)
            self.target[move + 1], of_edge, self.source[move] = of_pair.split([node_dim, edge_dim, node_dim])
            if self.walk.edge_weight is not None:
                self.walk.edge_weight[move] = of_edge.T
        for steer in steers:
            steer.weight.copy_(twinned(steer.weight[:half].T, units, -1).T)
        for score in (self.start.weight, self.walk.weight):
            score.copy_(twinned(torch.full((half,), SCORE), units, -1))

    def reset_parameters(self) -> None:
        nn.init.normal_(self.source, std=0.3)
        nn.init.normal_(self.target, std=0.3)
        if self.starts_as_switches:
            self._start_as_switches()

    def forward(self, graph: Graph, directions: Tensor) -> tuple[Tensor, Tensor]:
        """The path, as `Traveler` gives it, and its destinations `[B, paths, N]` under a softmax.

        The paper takes sigmoid destinations for counts and existence only. A learned answer layer
        would drive them all to one, where they have no gradient, and answer from the whole scene.
        """
        first, *later = (
            (graph.nodes @ weights)[:, None] + steer(directions[:, :, step, None])
            for step, (weights, steer) in enumerate(zip(self.target, self.directions, strict=True))
        )
        start = self.start(self.activation(first))[..., 0]
        if not later:
            return _stay(self.destinations, graph, start), _stay("softmax", graph, start)[:, :, 0]
        target = torch.stack(later, 2)
        source = torch.stack([graph.nodes @ weights for weights in self.source], 1)[:, None].expand_as(target)
        path = _follow(self.walk, graph, start, source, target)
        if self.destinations == "softmax":
            return path, path[:, :, -1]
        return path, self._last_step_by_softmax(
            graph, path[:, :, -2], source[:, :, -1:], later[-1][:, :, None]
        )

    def _last_step_by_softmax(self, graph: Graph, before: Tensor, source: Tensor, target: Tensor) -> Tensor:
        B, paths = before.shape[:2]
        edge_weight = self.walk.edge_weight
        step = vrkernels.soft_path(
            before.flatten(0, 1),
            source.flatten(0, 1),
            target.flatten(0, 1),
            self.walk.weight[-1:],
            self.walk.bias[-1:],
            edges=None if edge_weight is None else graph.edges.repeat_interleave(paths, 0),
            edge_weight=None if edge_weight is None else edge_weight[-1:],
            mask=graph.mask.repeat_interleave(paths, 0),
            activation=self.walk.activation,
        )
        return step[:, -1].unflatten(0, (B, paths))
