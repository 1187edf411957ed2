"""A condition of two clauses joined by "and", for questions that verify or branch."""

import torch
from torch import Tensor, nn

from .schema import Schema

PATHS = 4  # two for each clause
NAMED_VALUE = "has the named value"


class Condition(nn.Module):
    """A clause applies one of `predicates` to the destinations of its two paths.

    A comparison with nothing holds, as in COG. A value that the question names comes from the
    directions of the clause's second path.
    """

    def __init__(self, direction_dim: int, schema: Schema) -> None:
        super().__init__()
        same = [f"same {name}" for name in schema.exclusive]
        self.predicates = ["always", "exists", *same, NAMED_VALUE]
        self.named_value = nn.Linear(direction_dim, len(schema.values))

    def forward(
        self, values: Tensor, nothing: Tensor, directions: Tensor, gates: Tensor, attributes: Tensor
    ) -> Tensor:
        """The chance that both clauses hold.

        Args:
            values: `[B, PATHS, values]` of each path's destination.
            nothing: `[B, PATHS]`, the chance that there is none.
            directions: `[B, PATHS, T, direction_dim]`.
            gates: `[B, 2, predicates]`.
            attributes: `[attributes, values]`, 1 where a value belongs to an attribute.
        """
        first = values[:, 0::2]
        second = values[:, 1::2]
        missing = nothing[:, 0::2, None]
        other_missing = nothing[:, 1::2, None]
        named = self.named_value(directions[:, 1::2].sum(2).float()).softmax(-1)
        same = (first * second) @ attributes.T + missing + other_missing - missing * other_missing
        has_value = (first * named).sum(-1, keepdim=True) + missing
        predicates = torch.cat([torch.ones_like(missing), 1 - missing, same, has_value], -1)
        clauses = (predicates * gates).sum(-1)
        return (clauses[:, 0] * clauses[:, 1]).clamp(0, 1)
