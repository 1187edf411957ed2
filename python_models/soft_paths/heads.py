"""Answers from the paths' destinations.

Each head offers one or more distributions over answers, and a gate on the question mixes them.
Query, exist, count and compare have no parameters, so destinations keep their plain meaning and
can be handed from one of these heads to another.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..data.graph.schema import Schema
from ..errors import InputError
from . import clauses, sets
from .answers import AnswerWords, Prediction, node_points
from .batches import GraphBatch
from .config import SoftPathConfig
from .guide import Guidance
from .readout import Choice, Readout

_HIDDEN = 64
# Pointing takes the last two paths: where to point if the condition holds, and if it does not.
_PATHS_NEEDED = {"compare": 2, "verify": clauses.PATHS, "point": clauses.PATHS + 2}
_LOGICAL = {"verify", "point"}
_COUNTING = {"exist", "count", "compare"}


def _check(config: SoftPathConfig) -> None:
    for head in config.heads:
        if config.paths < _PATHS_NEEDED.get(head, 1):
            raise InputError(f"the {head} head needs paths={_PATHS_NEEDED[head]} or more")
    if _LOGICAL & set(config.heads) and config.destinations != "softmax":
        raise InputError("the verify and point heads need destinations=softmax")
    if not config.heads or ("choice" in config.heads and len(config.heads) > 1):
        raise InputError("heads must be `choice` alone, or any of the others")


class Heads(nn.Module):
    attribute_values: Tensor  # [attributes, values], 1 where a value belongs to an attribute

    def __init__(self, config: SoftPathConfig, schema: Schema) -> None:
        super().__init__()
        _check(config)
        self.heads, self.words = set(config.heads), AnswerWords(config, schema)
        attributes, values = schema.exclusive, len(schema.values)
        membership = torch.zeros(len(attributes), values)
        for row, name in enumerate(attributes):
            membership[row, schema.columns(name)] = 1
        self.register_buffer("attribute_values", membership, persistent=False)

        variants = {"compare": ["equal", "fewer", "more"]}
        variants["compare"] += ["same"] if attributes else []
        variants["query"] = ["query"] if attributes else []
        # The choices of each gate, by name.
        self.gates = {"head": [v for head in config.heads for v in variants.get(head, [head])]}
        if not self.gates["head"]:
            raise InputError("the query head needs an attribute that every node has once")
        if attributes and {"query", "compare"} & self.heads:
            # One gate for both heads, so that comparisons profit from what queries have taught.
            self.gates["attribute"] = list(attributes)
        self.condition = clauses.Condition(config, schema) if _LOGICAL & self.heads else None
        if self.condition is not None:
            self.gates |= dict.fromkeys(("first clause", "second clause"), self.condition.predicates)
        elif config.paths > 1:
            self.gates["set"] = list(sets.COMBINATIONS)
        self.gate = nn.Sequential(
            nn.Linear(2 * config.guide_dim, _HIDDEN),
            nn.ReLU(),
            nn.Linear(_HIDDEN, sum(map(len, self.gates.values()))),
        )
        learned = "learned" in self.heads
        self.learned = Readout(config, values, len(self.words.names)) if learned else None
        self.choice = Choice(config, values) if "choice" in self.heads else None

    @torch.no_grad()
    def adopt_gates(self, other: "Heads") -> None:
        """Takes over each of `other`'s gates that has the same choices."""
        self.gate[0].load_state_dict(other.gate[0].state_dict())
        ours, theirs = self._gate_weights(), other._gate_weights()
        for name, choices in self.gates.items():
            if other.gates.get(name) == choices:
                for own, given in zip(ours[name], theirs[name], strict=True):
                    own.copy_(given)

    def _gate_weights(self) -> dict[str, tuple[Tensor, ...]]:
        parts = [p.split([*map(len, self.gates.values())]) for p in self.gate[-1].parameters()]
        return dict(zip(self.gates, zip(*parts, strict=True), strict=True))

    def forward(
        self, batch: GraphBatch, guidance: Guidance, ends: Tensor, shortcuts: bool = True
    ) -> tuple[Prediction, dict[str, Tensor], Tensor]:
        """From destinations `[B, paths, N]`: the prediction, the gates, and the gates' penalty."""
        logits = self.gate(guidance.question).float().split([*map(len, self.gates.values())], -1)
        log_gates = {k: v.log_softmax(-1) for k, v in zip(self.gates, logits, strict=True)}
        penalty = -torch.stack([part.mean() for part in log_gates.values()]).sum()
        gates = {name: part.exp() for name, part in log_gates.items()}
        if not shortcuts and {"exist", "compare"} <= self.heads:
            is_exist = torch.arange(len(self.gates["head"]), device=ends.device) == self.gates["head"].index(
                "exist"
            )
            gates["head"] = log_gates["head"].masked_fill(is_exist, -torch.inf).softmax(-1)
        with torch.autocast(ends.device.type, enabled=False):  # probabilities need float32
            return self._answer(batch, guidance, ends.float().clamp(0, 1), gates), gates, penalty

    def _answer(
        self, batch: GraphBatch, guidance: Guidance, ends: Tensor, gates: dict[str, Tensor]
    ) -> Prediction:
        nothing, ends = ends[..., -1], ends[..., : batch.nodes.shape[1]]
        places, points = ends[:, 0, :0], batch.positions[:, :0]
        if self.choice is not None:
            chances = self.choice(batch, guidance.question, ends)
            return Prediction(chances * gates["head"], places, points)

        share = dict(zip(self.gates["head"], gates["head"].unbind(1), strict=True))
        words, truths = self._from_sets(batch, ends, gates, share)
        if self.condition is not None:
            used = slice(clauses.PATHS)
            truth = self.condition(
                ends[:, used] @ batch.nodes,
                nothing[:, used],
                guidance.directions[:, used],
                torch.stack([gates["first clause"], gates["second clause"]], 1),
                self.attribute_values,
            )
            if "verify" in self.heads:
                truths["verify"] = truth
            if "point" in self.heads:
                places = torch.lerp(ends[:, -1], ends[:, -2], truth[:, None])
                places = places * share["point"][:, None]
                points = node_points(batch.positions, batch.mask)
        if truths:
            weight = torch.stack([share[name] for name in truths], 1)
            truth = torch.stack(list(truths.values()), 1).clamp(0, 1)
            yes_and_no = torch.stack([(weight * truth).sum(1), (weight * (1 - truth)).sum(1)], 1)
            words = words + self.words.place("truths", yes_and_no)
        if self.learned is not None:
            chances = self.learned(batch, guidance.question, ends).softmax(-1)
            words = words + chances * share["learned"][:, None]
        return Prediction(words, places, points)

    def _from_sets(
        self, batch: GraphBatch, ends: Tensor, gates: dict[str, Tensor], share: dict[str, Tensor]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Words for queries and counts, and the truth of `exist` and of each comparison."""
        found, weights = ends[:, :1], torch.ones_like(ends[:, :1, :1])
        if "set" in gates:
            found = sets.combine(ends[:, 0], ends[:, 1])
            weights = F.pad(gates["set"], (0, 1))[:, None]
        elif "compare" in self.heads:
            found, weights = ends[:, :2], F.pad(weights, (0, 1))
        values = sets.mean_values(found, batch.nodes)
        words = ends.new_zeros(ends.shape[0], len(self.words.names))
        truths: dict[str, Tensor] = {}
        if "query" in share:
            asked = share["query"][:, None] * gates["attribute"] @ self.attribute_values
            words = words + self.words.place("values", (weights @ values)[:, 0] * asked)
        if not _COUNTING & self.heads:
            return words, truths
        counts = sets.count_distribution(found)
        count = (weights @ counts)[:, 0]
        if "exist" in self.heads:
            truths["exist"] = 1 - count[:, 0]
        if "count" in self.heads:
            count = sets.capped(count, self.words.largest_count)
            words = words + self.words.place("counts", count * share["count"][:, None])
        if "compare" in self.heads:
            truths |= sets.compare_counts(counts[:, 0], counts[:, -1])
        if "same" in share:
            agreement = (values[:, 0] * values[:, -1]) @ self.attribute_values.T
            truths["same"] = (agreement * gates["attribute"]).sum(1)
        return words, truths
