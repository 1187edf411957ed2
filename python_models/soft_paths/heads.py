"""Answers from the paths' destinations.

Each head offers one or more distributions over answers, and a gate on the question mixes them.
Query, exist, count and compare have no parameters, so destinations keep their plain meaning and
can be handed from one of these heads to another.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..core.errors import InputError
from . import clauses, sets
from .answers import AnswerWords, Prediction, node_points
from .config import PathConfig
from .inputs import GraphBatch, Labels
from .journey import Endings, Travel
from .readout import Choice, Readout
from .schema import Schema

_HIDDEN = 64
_PATHS_NEEDED = {"compare": 2, "verify": clauses.PATHS}
# After a condition, pointing takes the last two paths: where to point if it holds, and if not.
_PATHS_TO_BRANCH = clauses.PATHS + 2
Gates = dict[str, Tensor]


def _check(config: PathConfig) -> None:
    if {"verify", "point"} & set(config.heads) and config.destinations != "softmax":
        raise InputError("the verify and point heads need form=slots, with destinations=softmax")
    needed = _PATHS_NEEDED | ({"point": _PATHS_TO_BRANCH} if "verify" in config.heads else {})
    for head in config.heads:
        if config.paths < needed.get(head, 1):
            raise InputError(f"the {head} head needs paths={needed[head]} or more, not {config.paths}")
    if not config.heads or ("choice" in config.heads and len(config.heads) > 1):
        raise InputError("heads must be `choice` alone, or any of the others")


class Heads(nn.Module):
    """
    Args:
        direction_dim: of a form whose paths have directions, from which a condition reads a value.
        sets_gates: False where the form's guide sets them itself.

    Attributes:
        gates: the choices of each gate, by name.
    """

    attribute_values: Tensor  # [attributes, values], 1 where a value belongs to an attribute

    def __init__(
        self,
        config: PathConfig,
        schema: Schema,
        image_dim: int = 0,
        direction_dim: int = 0,
        sets_gates: bool = True,
    ) -> None:
        super().__init__()
        _check(config)
        self.heads = config.heads
        self.words = AnswerWords(config, schema)
        self.values = len(schema.values)
        membership = torch.zeros(len(schema.exclusive), self.values)
        for row, name in enumerate(schema.exclusive):
            membership[row, schema.columns(name)] = 1
        self.register_buffer("attribute_values", membership, persistent=False)

        attributes = schema.labels or schema.exclusive
        variants = {"compare": ["equal", "fewer", "more"]}
        variants["compare"] += ["same"] if attributes else []
        variants["query"] = ["query"] if attributes else []
        self.gates = {"head": [v for head in config.heads for v in variants.get(head, [head])]}
        self.gates["head"] += ["other"] if schema.other_answers else []
        if not self.gates["head"]:
            raise InputError("the query head needs an attribute that every node has once")
        if attributes and ("query" in self.heads or "compare" in self.heads):
            # One gate for both heads, so that comparisons profit from what queries have taught.
            self.gates["attribute"] = list(attributes)
        branches = "point" in self.heads and config.paths >= _PATHS_TO_BRANCH
        self.condition = (
            clauses.Condition(direction_dim, schema) if branches or "verify" in self.heads else None
        )
        if self.condition is not None:
            self.gates |= dict.fromkeys(("first clause", "second clause"), self.condition.predicates)
        elif config.paths > 1:
            self.gates["set"] = list(sets.COMBINATIONS)
        if sets_gates:
            choices = sum(map(len, self.gates.values()))
            self.gate = nn.Sequential(
                nn.Linear(2 * config.guide_dim, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, choices)
            )
        self.features = features = self.values + image_dim
        self.learned: nn.Module | None = None
        if "learned" in self.heads:
            self.learned = Readout(config, features, len(self.words.names))
        self.other = Readout(config, features, len(schema.other_answers)) if schema.other_answers else None
        self.choice = Choice(config, features) if "choice" in self.heads else None

    @torch.no_grad()
    def adopt_gates(self, other: "Heads") -> None:
        """Takes over each of `other`'s gates that has the same choices."""
        self.gate[0].load_state_dict(other.gate[0].state_dict())
        ours = self._gate_weights()
        theirs = other._gate_weights()
        for name, choices in self.gates.items():
            if other.gates.get(name) == choices:
                for own, given in zip(ours[name], theirs[name], strict=True):
                    own.copy_(given)

    def _gate_weights(self) -> dict[str, tuple[Tensor, ...]]:
        parts = [p.split([*map(len, self.gates.values())]) for p in self.gate[-1].parameters()]
        return dict(zip(self.gates, zip(*parts, strict=True), strict=True))

    def forward(
        self, batch: GraphBatch, travel: Travel, shortcuts: bool = True
    ) -> tuple[Prediction, Gates, Tensor]:
        """The prediction, the gates, and the gates' penalty."""
        logits = travel.gate_logits
        if logits is None:
            parts = self.gate(travel.question).split([len(choices) for choices in self.gates.values()], -1)
            logits = dict(zip(self.gates, parts, strict=True))
        log_gates = {name: part.float().log_softmax(-1) for name, part in logits.items()}
        penalty = -torch.stack([part.mean() for part in log_gates.values()]).sum()
        gates = {name: part.exp() for name, part in log_gates.items()}
        device = travel.question.device
        if not shortcuts and "exist" in self.heads and "compare" in self.heads:
            is_exist = torch.arange(len(self.gates["head"]), device=device) == self.gates["head"].index(
                "exist"
            )
            gates["head"] = log_gates["head"].masked_fill(is_exist, -torch.inf).softmax(-1)
        with torch.autocast(device.type, enabled=False):  # probabilities need float32
            return self.answer(batch, travel, gates), gates, penalty

    def answer(self, batch: GraphBatch, travel: Travel, gates: Gates) -> Prediction:
        ends = travel.journey.paths[:, :, -1].float().clamp(0, 1)
        nothing = ends[..., -1]
        ends = ends[..., : batch.nodes.shape[1]]
        places = ends[:, 0, :0]
        points = batch.positions[:, :0]
        if self.choice is not None:
            return Prediction(self.choice(batch, travel.question, ends) * gates["head"], places, points)

        share = dict(zip(self.gates["head"], gates["head"].unbind(1), strict=True))
        if travel.endings is not None and (sureness := travel.endings.sureness) is not None:
            share = {head: chance * sureness for head, chance in share.items()}
        found, weights = self._found(ends, gates, travel.endings)
        words, truths = self._from_counts(found, weights, share)
        labels = None
        if batch.labels is not None and "attribute" in gates:
            labels, same = self._from_labels(batch.labels, found, weights, gates["attribute"], share)
            truths |= same
        elif "attribute" in gates:
            values, same = self._from_values(batch, found, weights, gates["attribute"], share)
            words = words + self.words.place("values", values)
            truths |= same

        if "point" in self.heads:
            places = ends[:, -1]
            points = node_points(batch.positions, batch.mask)
        if self.condition is not None and travel.directions is not None:
            used = slice(clauses.PATHS)
            truth = self.condition(
                ends[:, used] @ batch.nodes[..., : self.values],
                nothing[:, used],
                travel.directions[:, used],
                torch.stack([gates["first clause"], gates["second clause"]], 1),
                self.attribute_values,
            )
            if "verify" in self.heads:
                truths["verify"] = truth
            if "point" in self.heads:
                places = torch.lerp(places, ends[:, -2], truth[:, None])
        if "point" in self.heads:
            places = places * share["point"][:, None]

        if truths:
            weight = torch.stack([share[name] for name in truths], 1)
            truth = torch.stack(list(truths.values()), 1).clamp(0, 1)
            yes_and_no = torch.stack([(weight * truth).sum(1), (weight * (1 - truth)).sum(1)], 1)
            words = words + self.words.place("truths", yes_and_no)
        if self.learned is not None:
            words = (
                words
                + self._from_the_learned_layer(self.learned, batch, travel, ends) * share["learned"][:, None]
            )
        if self.other is not None:
            # A query that finds nothing has another answer too, such as "none".
            empty = (weights @ sets.chance_of_none(found)[..., None])[:, 0, 0]
            chance = share["other"] + share["query"] * empty if "query" in share else share["other"]
            words = words + self.words.place(
                "others", self.other(batch, travel.question, ends).softmax(-1) * chance[:, None]
            )
        if labels is None or batch.labels is None:
            return Prediction(words, places, points)
        return Prediction(words, places, points, labels, batch.labels.answers.flatten(1))

    def _from_the_learned_layer(
        self, layer: nn.Module, batch: GraphBatch, travel: Travel, ends: Tensor
    ) -> Tensor:
        if travel.singled_out is None:
            return layer(batch, travel.question, ends).softmax(-1)
        logits = layer(batch, travel.question, travel.singled_out[..., : ends.shape[2]].float())
        if "count" in self.heads:  # in the paper, only the destinations count
            is_count = self.words.place("counts", torch.ones_like(self.words.counts[None]).float()) > 0
            logits = logits.masked_fill(is_count, -torch.inf)
        return logits.softmax(-1)

    def _found(self, ends: Tensor, gates: Gates, endings: Endings | None) -> tuple[Tensor, Tensor]:
        """Sets `[B, K, N]`, whose first and last are compared, and their weights `[B, 1, K]` otherwise."""
        if endings is not None:
            return endings.sets.clamp(0, 1), endings.weights[:, None]
        if "set" in gates:
            return sets.combine(ends[:, 0], ends[:, 1]), F.pad(gates["set"], (0, 1))[:, None]
        weights = torch.ones_like(ends[:, :1, :1])
        return (ends[:, :2], F.pad(weights, (0, 1))) if "compare" in self.heads else (ends[:, :1], weights)

    def _from_counts(self, found: Tensor, weights: Tensor, share: Gates) -> tuple[Tensor, Gates]:
        """Words for counts, and the truth of `exist` and of each comparison of numbers."""
        words = found.new_zeros(found.shape[0], len(self.words.names))
        truths: Gates = {}
        if not any(head in self.heads for head in ("exist", "count", "compare")):
            return words, truths
        counts = sets.count_distribution(found)
        count = (weights @ counts)[:, 0]
        if "exist" in self.heads:
            truths["exist"] = 1 - count[:, 0]
        if "count" in self.heads:
            count = sets.capped(count, self.words.largest_count)
            words = self.words.place("counts", count * share["count"][:, None])
        if "compare" in self.heads:
            truths |= sets.compare_counts(counts[:, 0], counts[:, -1])
        return words, truths

    def _from_values(
        self, batch: GraphBatch, found: Tensor, weights: Tensor, attribute: Tensor, share: Gates
    ) -> tuple[Tensor, Gates]:
        """Each value's chance as a query's answer, and the truth of `same`."""
        values = sets.mean_values(found, batch.nodes[..., : self.values])
        asked = (share["query"][:, None] if "query" in share else 0) * attribute @ self.attribute_values
        chances = (weights @ values)[:, 0] * asked
        if "same" not in share:
            return chances, {}
        agreement = (values[:, 0] * values[:, -1]) @ self.attribute_values.T
        return chances, {"same": (agreement * attribute).sum(1)}

    def _from_labels(
        self, labels: Labels, found: Tensor, weights: Tensor, attribute: Tensor, share: Gates
    ) -> tuple[Tensor, Gates]:
        """The same for one's own graphs, where the answer is any node's name or value."""
        members = sets.shares(found)
        is_labelled = labels.answers >= 0
        chosen = (weights @ (members * (1 - sets.chance_of_none(found))[..., None]))[:, 0]
        asked = (share["query"][:, None] if "query" in share else 0) * attribute
        chances = ((chosen[..., None] * asked[:, None])[..., None] * is_labelled).flatten(1)
        if "same" not in share:
            return chances, {}
        # Two lists agree if they share a value.
        equal = labels.answers[:, :, None, :, :, None] == labels.answers[:, None, :, :, None]
        agree = (equal & is_labelled[:, None, :, :, None]).flatten(-2).any(-1)
        same = torch.einsum("bi,bj,bija,ba->b", members[:, 0], members[:, -1], agree.float(), attribute)
        return chances, {"same": same}


def gate_names(gates: dict[str, list[str]]) -> list[str]:
    return [f"{name}: {choice}" for name, choices in gates.items() for choice in choices]
