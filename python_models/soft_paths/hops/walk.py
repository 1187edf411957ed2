"""Carries out plans on a knowledge graph, and says how well they explain the answers."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

import vrkernels

from .planner import Plan

_COVERED = 0.1  # of the right answers' mean mass, from which one counts as found
_COUNT_SHARPNESS = 4.0
_HOP_COST = 0.25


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


def walk(graph: vrkernels.RelationGraph, topics: Tensor, moves: Tensor, keeps: Tensor) -> list[Tensor]:
    """The mass `[W, N]` at the start, and after each hop. A node's mass adds up the paths to it."""
    topics = topics[:, None]
    masses = [moves.new_zeros(len(topics), graph.num_nodes).scatter_(1, topics, 1.0)]
    for move, keep in zip(moves.unbind(1), keeps.split(1, 1), strict=False):
        mass = vrkernels.propagate_relations(masses[-1], move, graph)
        masses.append(mass.scatter_add(1, topics, mass.gather(1, topics) * (keep - 1)))
    return masses


def from_one_topic(masses: list[Tensor], plan: Plan, answers: Tensor, counts: bool) -> Reached:
    """A lone topic is no answer to its own question, so the walk takes at least a hop."""
    total = torch.stack([mass.sum(1) for mass in masses[1:]], 1)
    size = torch.stack([mass.clamp(max=1).sum(1) for mass in masses[1:]], 1) if counts else total
    right = torch.stack([mass.gather(1, answers.clamp(min=0)) for mass in masses[1:]], 1)
    hops = torch.arange(1, len(masses), device=total.device)
    return Reached(total, size, right, plan.log_depths[:, 1:].log_softmax(1), hops)


def from_two_topics(masses: list[Tensor], plan: Plan, answers: Tensor, counts: bool) -> Reached:
    """What both walks reach. They follow each other in pairs, and one of a pair may take no hop."""
    first, second = torch.stack(masses, 1).unflatten(0, (-1, 2)).unbind(1)
    total = first @ second.mT
    size = first.clamp(max=1) @ second.clamp(max=1).mT if counts else total
    places = answers.clamp(min=0)[:, None].expand(-1, len(masses), -1)
    right = first.gather(2, places)[:, :, None] * second.gather(2, places)[:, None]
    log_chances = plan.log_depths[0::2, :, None] + plan.log_depths[1::2, None]
    total, size, right, log_chances = (one.flatten(1, 2)[:, 1:] for one in (total, size, right, log_chances))
    hops = torch.arange(len(masses), device=total.device)
    return Reached(total, size, right, log_chances.log_softmax(1), (hops[:, None] + hops).flatten()[1:])


def fits(reached: Reached, targets: Targets, faint: Tensor) -> Tensor:
    """`[B, K, kinds]`, from 0 to 1: how well each ending answers. Mass below `faint` hardly counts."""
    is_answer = (targets.nodes >= 0)[:, None]
    right = reached.right * is_answer
    answers = is_answer.sum(2, keepdim=True).clamp(min=1)
    precision = right.sum(2) / (reached.total + faint)
    enough = _COVERED * right.sum(2, keepdim=True).detach() / answers + 1e-12
    recall = ((right / enough).clamp(max=1) / answers).sum(2)

    count = targets.number[:, None]
    gap = (reached.size + 0.5).log() - (count.clamp(min=0) + 0.5).log()
    of_count = (1 + _COUNT_SHARPNESS * gap.abs()) ** -2 * (count >= 0)

    truth = targets.truth[:, None]
    exists = reached.total / (reached.total + faint)
    of_truth = exists.where(truth == 1, 1 - exists) * (truth >= 0)
    return torch.stack([precision * recall, of_count, of_truth], 2)


def losses(reached: Reached, targets: Targets, plan: Plan, progress: Tensor) -> Tensor:
    """`[B]`. `plan` is that of each question's first walk."""
    # At first any path may show. Later only sure choices count, as answering takes only those.
    faint = 10 ** (-3 + 2.3 * (2 * progress - 0.5).clamp(0, 1))
    chances = reached.log_chances[..., None] + plan.log_kinds[:, None]
    by_ending = (chances.exp() * fits(reached, targets, faint)).sum(2)
    likelihood = by_ending.sum(1)
    # Going back and forth often gives the same answers by more paths, and would be wrong on other facts.
    discounted = (by_ending * (-_HOP_COST * reached.hops).exp()).sum(1)
    # Without this, the depth that is learned first would hide what another could do.
    openness = -0.3 * (1 - 2 * progress).clamp(min=0) * reached.log_chances.mean(1)
    trust = F.binary_cross_entropy_with_logits(plan.trust, (likelihood > 0.5).float(), reduction="none")
    return -(discounted + 1e-6).log() + openness + trust
