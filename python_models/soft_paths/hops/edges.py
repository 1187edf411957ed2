"""The edges of a batch of graphs whose nodes have attributes. No tensor holds all pairs of nodes."""

import torch
import torch.nn.functional as F
from torch import Tensor

import vrkernels

from ..graph import GraphBuilder, compass_flags
from ..inputs import GraphBatch


class Edges:
    """The rows share one graph, or their graphs lie side by side as one, with kinds of edge for each row.

    Args:
        likeness: whether a hop may lead to the nodes that share a value.
    """

    def __init__(self, batch: GraphBatch, builder: GraphBuilder, relations: int, likeness: bool) -> None:
        assert batch.edges is not None
        self.graphs = len(batch.edges)
        self.relations = relations
        self.values = [batch.nodes[..., columns] * float(likeness) for columns in builder.attributes]
        self.compass = compass_flags(batch.positions) if builder.compass else None

        nodes = batch.mask.shape[1]
        kinds = 2 * relations + 1  # the last is for padding, and is never followed
        row = torch.arange(self.graphs, device=batch.edges.device)[:, None]
        source, target, relation = batch.edges.unbind(-1)
        source, target = source + row * nodes, target + row * nodes
        ends = torch.stack([torch.cat([target, source], 1), torch.cat([source, target], 1)])
        kind = torch.cat([relation, relation + relations], 1)
        kind = kind.masked_fill(relation.repeat(1, 2) < 0, kinds - 1) + row * kinds
        self.graph = vrkernels.RelationGraph(
            ends.flatten(1), kind.flatten(), self.graphs * nodes, self.graphs * kinds
        )

    def weights(self, moves: Tensor) -> Tensor:
        """Of each kind of edge, once the last two moves, for any relation, are spread over the relations."""
        any_kind = moves[..., -2:].repeat_interleave(self.relations, -1)
        return moves[..., :-2] + F.pad(any_kind, (0, moves.shape[-1] - 2 - any_kind.shape[-1]))

    def hop(self, members: Tensor, moves: Tensor) -> Tensor:
        """Sets lead to sets: a node that several paths reach is a member once."""
        directed, alike, compass = self.weights(moves).tensor_split(
            (2 * self.relations, 2 * self.relations + len(self.values)), -1
        )
        rows = len(members) // self.graphs
        mass = vrkernels.propagate_relations(
            members.reshape(rows, -1), F.pad(directed, (0, 1)).reshape(rows, -1), self.graph
        ).reshape(members.shape)
        for number, values in enumerate(self.values):
            sharing = (members[:, None] @ values @ values.mT)[:, 0] - members * values.sum(-1)
            mass = mass + alike[:, number, None] * sharing
        if self.compass is not None:
            mass = mass + torch.einsum("bi,bijk,bk->bj", members, self.compass, compass)
        return mass.clamp(0, 1)
