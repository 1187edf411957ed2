"""Carries out intents on a knowledge graph, and says how well they explain the answers."""

from functools import partial
from itertools import product
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

import vrkernels

from ..answers import recall
from .knowledge import MOST_SHARED, Intent
from .walk import walk

_COUNT_SHARPNESS = 4.0
_HOP_COST = 0.06
_WAYS_PENALTY = 0.05


class Targets(NamedTuple):
    """The answers of B questions. One such as "3" may be both a node and a count."""

    nodes: Tensor  # [B, A], padded with -1
    number: Tensor  # [B]: the count, or -1
    truth: Tensor  # [B]: 1, 0, or -1


class Reached(NamedTuple):
    """What B questions' walks reach, for each of K ways to end them."""

    total: Tensor  # [B, K]: all the mass
    size: Tensor  # [B, K]: how many nodes hold it
    right: Tensor  # [B, K, A]: the mass on each right answer
    log_chances: Tensor  # [B, K]
    hops: Tensor  # [K]


def from_topics(graph: vrkernels.RelationGraph, topics: Tensor, intent: Intent) -> list[Tensor]:
    """The mass `[W, N]` at the start, and after each hop. A node's mass adds up the paths to it."""
    start = intent.moves.new_zeros(len(topics), graph.num_nodes).scatter_(1, topics[:, None], 1.0)
    staying = torch.ones_like(start).scatter_(1, topics[:, None], 1 - intent.leaving)
    return walk(partial(vrkernels.propagate_relations, graph=graph), start, intent.moves, staying)


def _measured(masses: list[Tensor], answers: Tensor, counts: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The first three fields of `Reached`."""
    total = torch.stack([mass.sum(1) for mass in masses], 1)
    size = torch.stack([mass.clamp(max=1).sum(1) for mass in masses], 1) if counts else total
    return total, size, torch.stack([mass.gather(1, answers.clamp(min=0)) for mass in masses], 1)


def from_one_topic(masses: list[Tensor], intent: Intent, answers: Tensor, counts: bool) -> Reached:
    """A lone topic is no answer to its own question, so the walk takes at least a hop."""
    hops = torch.arange(1, len(masses), device=answers.device)
    return Reached(*_measured(masses[1:], answers, counts), intent.log_depths[:, 1:].log_softmax(1), hops)


class Meeting(NamedTuple):
    """A way to end two walks: the hops of each until they meet, and how many follow."""

    first: int
    second: int
    shared: int


def meetings(hops: int) -> list[Meeting]:
    """Some walk takes a hop. The shared hops are the first walk's, and count in the depth of both."""
    at_the_end = [Meeting(first, second, 0) for first in range(hops + 1) for second in range(hops + 1)]
    few = range(1, MOST_SHARED + 1)
    earlier = [Meeting(*lengths) for lengths in product(few, few, few)]
    return at_the_end[1:] + [one for one in earlier if max(one.first, one.second) + one.shared <= hops]


def log_chances_of_meetings(intent: Intent) -> Tensor:
    """`[B, meetings]`, for walks that follow each other in pairs."""
    first, second = intent.log_depths[0::2], intent.log_depths[1::2]
    logits = [
        first[:, one.first + one.shared]
        + second[:, one.second + one.shared]
        + intent.log_shared[0::2, one.shared]
        for one in meetings(intent.moves.shape[1])
    ]
    return torch.stack(logits, 1).log_softmax(1)


def from_two_topics(
    graph: vrkernels.RelationGraph, masses: list[Tensor], intent: Intent, answers: Tensor, counts: bool
) -> Reached:
    """What both walks reach, and what more hops lead to from there."""
    first, second = torch.stack(masses, 1).unflatten(0, (-1, 2)).unbind(1)
    total = first @ second.mT
    size = first.clamp(max=1) @ second.clamp(max=1).mT if counts else total
    places = answers.clamp(min=0)[:, None].expand(-1, len(masses), -1)
    right = first.gather(2, places)[:, :, None] * second.gather(2, places)[:, None]
    measures = [one.flatten(1, 2)[:, 1:] for one in (total, size, right)]

    ways = meetings(len(masses) - 1)
    onward: list[Tensor] = []
    for one in (way for way in ways if way.shared):
        before = onward[-1] if one.shared > 1 else masses[one.first][0::2] * masses[one.second][1::2]
        onward.append(
            vrkernels.propagate_relations(before, intent.moves[0::2, one.first + one.shared - 1], graph)
        )
    if onward:
        later = _measured(onward, answers, counts)
        measures = [torch.cat(pair, 1) for pair in zip(measures, later, strict=True)]
    total, size, right = measures
    hops = torch.tensor([sum(way) for way in ways], device=total.device)
    return Reached(total, size, right, log_chances_of_meetings(intent), hops)


def fits(reached: Reached, targets: Targets, faint: Tensor) -> Tensor:
    """`[B, K, kinds]`, from 0 to 1: how well each ending answers. Mass below `faint` hardly counts."""
    is_answer = (targets.nodes >= 0)[:, None]
    right = reached.right * is_answer
    precision = right.sum(2) / reached.total.hypot(faint)

    count = targets.number[:, None]
    gap = (reached.size + 0.5).log() - (count.clamp(min=0) + 0.5).log()
    of_count = (1 + _COUNT_SHARPNESS * gap.abs()) ** -2 * (count >= 0)

    truth = targets.truth[:, None]
    exists = 1 - (-reached.total / faint).exp()
    of_truth = exists.where(truth == 1, 1 - exists) * (truth >= 0)
    return torch.stack([precision * recall(right, is_answer), of_count, of_truth], 2)


def losses(reached: Reached, targets: Targets, intent: Intent, progress: Tensor) -> Tensor:
    """`[B]`. The intents of a question's walks follow each other."""
    first = slice(None, None, len(intent.moves) // len(reached.total))
    # At first any path may show. Later only sure choices count, as answering takes only those.
    faint = 10 ** (-3 + 2.5 * (2 * progress - 0.5).clamp(0, 1))
    chances = reached.log_chances[..., None] + intent.log_kinds[first, None]
    by_ending = (chances.exp() * fits(reached, targets, faint)).sum(2)
    likelihood = by_ending.sum(1)
    # Going back and forth often gives the same answers by more paths, and would be wrong on other facts.
    discounted = (by_ending * (-_HOP_COST * reached.hops).exp()).sum(1)
    # Without this, the depth or the way that is learned first would hide what another could do.
    undecided = _WAYS_PENALTY * intent.undecided.view(len(likelihood), -1).mean(1)
    openness = (1 - 2 * progress).clamp(min=0) * (undecided - 0.3 * reached.log_chances.mean(1))
    trust = F.binary_cross_entropy_with_logits(
        intent.trust[first], (likelihood > 0.5).float(), reduction="none"
    )
    return -(discounted + 1e-6).log() + openness + trust
