"""Answers from the paths' destinations.

Each head offers one or more distributions over answers, and a gate on the question mixes them.
Except `learned` and `choice`, heads have no parameters of their own, so destinations keep their
plain meaning and can be handed from one head to another.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..data.batcher import GraphBatch
from ..data.schema import Schema
from ..errors import InputError
from .answers import Prediction, node_points
from .config import SoftPathConfig
from .guide import Guidance

_HIDDEN = 64
_PATHS_NEEDED = {"compare": 2, "verify": 6, "point": 6}
SETS = ("first", "both", "either")


def count_distribution(membership: Tensor) -> Tensor:
    """Poisson-binomial: `[..., N]` independent memberships give P(0 members) ... P(N members)."""
    chances = F.pad(torch.ones_like(membership[..., :1]), (0, membership.shape[-1]))
    for member in membership[..., None].unbind(-2):
        chances = torch.lerp(chances, chances.roll(1, -1), member)
    return chances


def mean_values(mass: Tensor, values: Tensor) -> Tensor:
    """`[B, sets, N]` and `[B, N, D]` give each set's mean, Eq. 10."""
    return (mass @ values) / (mass.sum(-1, keepdim=True) + 1e-12)


class AnswerWords(nn.Module):
    """Places truths, counts and attribute values among the dataset's answers."""

    def __init__(self, config: SoftPathConfig, schema: Schema) -> None:
        super().__init__()
        self.names = list(schema.answers)
        counts = [int(name) for name in self.names if name.isdecimal() and len(name) < 4]
        self.largest_count = max(counts, default=0)
        if "count" in config.heads:
            self.names.append(f"more than {self.largest_count}")
        number = {name: index for index, name in enumerate(self.names)}
        truths = ("true", "false") if "true" in number or "false" in number else ("yes", "no")
        counted = [*map(str, range(self.largest_count + 1)), f"more than {self.largest_count}"]
        values = [value.partition("=")[2] for value in schema.values]
        for kind, words in (("truths", truths), ("counts", counted), ("values", values)):
            # A word that is never an answer goes to an extra column, which is dropped.
            columns = torch.tensor(
                [number.get(word, len(number)) for word in words], dtype=torch.long
            )
            self.register_buffer(kind, columns, persistent=False)

    def place(self, kind: str, chances: Tensor) -> Tensor:
        out = chances.new_zeros(len(chances), len(self.names) + 1)
        return out.index_add(1, self.get_buffer(kind), chances)[:, :-1]


class Heads(nn.Module):
    def __init__(self, config: SoftPathConfig, schema: Schema) -> None:
        super().__init__()
        for head in config.heads:
            if config.paths < _PATHS_NEEDED.get(head, 1):
                raise InputError(f"the {head} head needs paths={_PATHS_NEEDED[head]} or more")
        self.logical = "verify" in config.heads or "point" in config.heads
        if self.logical and config.destinations != "softmax":
            raise InputError("the verify and point heads need destinations=softmax")
        if not config.heads or ("choice" in config.heads and len(config.heads) > 1):
            raise InputError("heads must be `choice` alone, or any of the others")
        self.config, self.words = config, AnswerWords(config, schema)
        attributes, values, width = schema.exclusive, len(schema.values), 2 * config.guide_dim
        membership = torch.zeros(len(attributes), values)
        for row, name in enumerate(attributes):
            membership[row, schema.columns(name)] = 1
        self.register_buffer("attribute_values", membership, persistent=False)

        same = [f"same {name}" for name in attributes]
        variants = {"query": [f"query {name}" for name in attributes]}
        variants["compare"] = ["equal", "fewer", "more", *same]
        # The choices of each gate, by name.
        self.gates = {"head": [v for head in config.heads for v in variants.get(head, [head])]}
        if self.logical:
            predicates = ["always", "exists", *same, "has the named value"]
            self.gates |= {"first clause": predicates, "second clause": predicates}
            self.named_value = nn.Linear(config.direction_dim, values)
        elif config.paths > 1:
            self.gates["set"] = list(SETS)
        choices = sum(map(len, self.gates.values()))
        self.gate = nn.Sequential(nn.Linear(width, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, choices))
        if "learned" in config.heads or "choice" in config.heads:
            self.embed = nn.Linear(values, width, bias=False)
            outputs = width if "choice" in config.heads else len(self.words.names)
            inputs = config.paths * (width + 1) + width
            self.mlp = nn.Sequential(
                nn.Linear(inputs, 4 * _HIDDEN), nn.ReLU(), nn.Linear(4 * _HIDDEN, outputs)
            )
        if "choice" in config.heads:
            self.overlap = nn.Parameter(torch.tensor(4.0))

    def forward(
        self, batch: GraphBatch, guidance: Guidance, ends: Tensor, only: str | None = None
    ) -> tuple[Prediction, dict[str, Tensor], Tensor]:
        """From destinations `[B, paths, N]`: the prediction, the gates, and the gates' penalty.

        With `only`, the gate must choose among that head's variants.
        """
        logits = (
            self.gate(guidance.question).float().split([len(c) for c in self.gates.values()], -1)
        )
        log_gates = {
            name: part.log_softmax(-1) for name, part in zip(self.gates, logits, strict=True)
        }
        penalty = -torch.stack([part.mean() for part in log_gates.values()]).sum()
        if only is not None:
            closed = ends.new_tensor(
                [0 if c.split()[0] == only else -torch.inf for c in self.gates["head"]]
            )
            log_gates["head"] = (log_gates["head"] + closed).log_softmax(-1)
        gates = {name: part.exp() for name, part in log_gates.items()}
        with torch.autocast(ends.device.type, enabled=False):  # probabilities need float32
            return self._answer(batch, guidance, ends.float().clamp(0, 1), gates), gates, penalty

    def _answer(
        self, batch: GraphBatch, guidance: Guidance, ends: Tensor, gates: dict[str, Tensor]
    ) -> Prediction:
        heads, share = (
            self.config.heads,
            dict(zip(self.gates["head"], gates["head"].unbind(1), strict=True)),
        )
        nothing, ends = ends[..., -1], ends[..., : batch.nodes.shape[1]]
        places, points = ends[:, 0, :0], batch.positions[:, :0]
        if "choice" in heads:
            return Prediction(self._choose(batch, guidance, ends) * gates["head"], places, points)

        def shares(prefix: str) -> Tensor:
            indices = [i for i, name in enumerate(self.gates["head"]) if name.startswith(prefix)]
            return (
                gates["head"][:, indices[0] : indices[-1] + 1] if indices else gates["head"][:, :0]
            )

        # Sets: the first path's destinations, alone or combined with the second's.
        sets, weights = (
            ends[:, -2:-1] if self.logical else ends[:, :1],
            torch.ones_like(ends[:, :1, :1]),
        )
        if "set" in gates:
            first, second = ends[:, 0], ends[:, 1]
            both = first * second
            sets, weights = (
                torch.stack([first, both, first + second - both, second], 1),
                F.pad(gates["set"], (0, 1))[:, None],
            )
        values = mean_values(sets, batch.nodes)
        words = ends.new_zeros(len(ends), len(self.words.names))
        truths: dict[str, Tensor] = {}
        if "query" in heads:
            asked = shares("query ") @ self.get_buffer("attribute_values")
            words = words + self.words.place("values", (weights @ values)[:, 0] * asked)
        if {"exist", "count", "compare"} & set(heads):
            counts = count_distribution(sets)
            count = (weights @ counts)[:, 0]
        if "exist" in heads:
            truths["exist"] = 1 - count[:, 0]
        if "count" in heads:
            listed = self.words.largest_count + 1
            count = F.pad(count, (0, max(0, listed - count.shape[1])))
            count = torch.cat([count[:, :listed], count[:, listed:].sum(1, keepdim=True)], 1)
            words = words + self.words.place("counts", count * share["count"][:, None])
        if "compare" in heads:
            truths |= self._compare(counts[:, 0], counts[:, -1], values[:, 0], values[:, -1])
        if self.logical:
            truth = self._condition(batch, guidance, ends, nothing, gates)
            if "verify" in heads:
                truths["verify"] = truth
            if "point" in heads:
                places = (
                    torch.lerp(ends[:, -1], ends[:, -2], truth[:, None]) * share["point"][:, None]
                )
                points = node_points(batch.positions, batch.mask)
        if truths:
            weight = torch.stack([share[name] for name in truths], 1)
            truth = torch.stack(list(truths.values()), 1).clamp(0, 1)
            yes_and_no = torch.stack([(weight * truth).sum(1), (weight * (1 - truth)).sum(1)], 1)
            words = words + self.words.place("truths", yes_and_no)
        if "learned" in heads:
            words = (
                words + self._read(batch, guidance, ends).softmax(-1) * share["learned"][:, None]
            )
        return Prediction(words, places, points)

    def _agreement(self, first: Tensor, second: Tensor) -> Tensor:
        """The chance that two distributions over values agree, for each attribute."""
        return (first * second) @ self.get_buffer("attribute_values").T

    def _compare(
        self, count: Tensor, other_count: Tensor, values: Tensor, other_values: Tensor
    ) -> dict[str, Tensor]:
        equal = (count * other_count).sum(1)
        fewer = (count * (1 - other_count.cumsum(1))).sum(1)
        same = self._agreement(values, other_values).unbind(1)
        names = [name for name in self.gates["head"] if name.startswith("same ")]
        return {
            "equal": equal,
            "fewer": fewer,
            "more": 1 - equal - fewer,
            **dict(zip(names, same, strict=True)),
        }

    def _condition(
        self,
        batch: GraphBatch,
        guidance: Guidance,
        ends: Tensor,
        nothing: Tensor,
        gates: dict[str, Tensor],
    ) -> Tensor:
        """Two clauses joined by "and", on paths 0 and 1, and on paths 2 and 3.

        A comparison with nothing holds, as in COG. A value that the question names comes from
        the directions of the clause's second path.
        """
        values = ends[:, :4] @ batch.nodes
        first, second = values[:, 0::2], values[:, 1::2]
        missing, other_missing = nothing[:, 0:4:2, None], nothing[:, 1:4:2, None]
        named = self.named_value(guidance.directions[:, 1:4:2].sum(2).float()).softmax(-1)
        same = self._agreement(first, second) + missing + other_missing - missing * other_missing
        has_value = (first * named).sum(-1, keepdim=True) + missing
        predicates = torch.cat([torch.ones_like(missing), 1 - missing, same, has_value], -1)
        clauses = (
            predicates * torch.stack([gates["first clause"], gates["second clause"]], 1)
        ).sum(-1)
        return (clauses[:, 0] * clauses[:, 1]).clamp(0, 1)

    def _read(self, batch: GraphBatch, guidance: Guidance, ends: Tensor) -> Tensor:
        """The paper's learned layer, on the destinations' features and the question."""
        found = self.embed(mean_values(ends, batch.nodes)).flatten(1)
        return self.mlp(torch.cat([found, ends.amax(-1), guidance.question.float()], 1))

    def _choose(self, batch: GraphBatch, guidance: Guidance, ends: Tensor) -> Tensor:
        """An option scores by the words that it shares with the destinations, and by a learned fit."""
        options = batch.options / batch.options.sum(-1, keepdim=True).clamp(min=1)
        shared = (options @ mean_values(ends, batch.nodes).mT).sum(-1)
        fit = (self.embed(options) @ self._read(batch, guidance, ends)[..., None])[..., 0]
        return (self.overlap * shared + fit).masked_fill(~batch.option_mask, -torch.inf).softmax(-1)
