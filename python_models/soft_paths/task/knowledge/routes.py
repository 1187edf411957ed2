"""Turns a model's soft plans into definite routes, so that an answer is exactly what the facts give."""

from collections.abc import Iterable
from typing import NamedTuple

import torch

from ....core.answers import require_finite
from ....core.family import Trained
from ....core.text import Words
from ....data.vocabulary import WordNumbers
from ...hops.planner import Plan
from .wording import views_of

_RIVAL = 0.25  # a hop also follows the moves with this share of the best one's chance, as "spouse" needs
_BATCH_SIZE = 256


class Route(NamedTuple):
    """The walk from one topic."""

    moves: list[dict[int, float]]  # for each hop: its moves, with their weight beside the best one's
    keeps: list[bool]  # for each hop: whether the topic may be among the nodes that it reaches


class Program(NamedTuple):
    """What a question asks. Its answer is about the nodes that all the routes reach."""

    routes: list[Route]
    kind: int
    chance: float  # of these choices
    trust: float  # see `Plan`


def _program(plan: Plan) -> Program:
    """From the plans of one question's walks."""
    joint = plan.log_depths[0] if len(plan.moves) == 1 else plan.log_depths[0, :, None] + plan.log_depths[1]
    chance, place = joint.flatten()[1:].softmax(0).max(0)  # some walk takes a hop
    depths = divmod(int(place) + 1, plan.log_depths.shape[1])[-len(plan.moves) :]
    routes = []
    for moves, keeps, depth in zip(plan.moves, plan.keeps, depths, strict=True):
        weights = (moves / moves.amax(1, keepdim=True))[:depth]
        is_followed = weights >= _RIVAL
        chance = chance * (moves[:depth] * is_followed).sum(1).prod()
        hops = [{move: w for move, w in enumerate(hop) if w >= _RIVAL} for hop in weights.tolist()]
        routes.append(Route(hops, (keeps[:depth] > 0.5).tolist()))
    log_kind, kind = plan.log_kinds[0].max(0)
    return Program(
        routes, int(kind), min(1.0, float(chance * log_kind.exp())), float(plan.trust[0].sigmoid())
    )


@torch.no_grad()
def programs_of(trained: Trained, outlines: Iterable[Words]) -> dict[Words, Program]:
    numbers = WordNumbers(trained.saved.schema.words)
    distinct = list(dict.fromkeys(outlines))
    programs: dict[Words, Program] = {}
    for first in range(0, len(distinct), _BATCH_SIZE):
        batch = distinct[first : first + _BATCH_SIZE]
        views = [views_of(outline) for outline in batch]
        plan = trained.model(numbers(view for own in views for view in own).ids.to(trained.device))
        fields = [require_finite(field).cpu().split([len(own) for own in views]) for field in plan]
        programs |= {outline: _program(Plan(*own)) for outline, *own in zip(batch, *fields, strict=True)}
    return programs
