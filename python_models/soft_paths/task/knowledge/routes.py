"""Turns a model's soft intents into definite routes, so that an answer is exactly what the facts give."""

from collections.abc import Iterable
from typing import NamedTuple

import torch

from ....core.answers import require_finite
from ....core.family import Trained
from ....core.text import Words
from ....data.vocabulary import WordNumbers
from ...hops.fit import log_chances_of_meetings, meetings
from ...hops.knowledge import Intent
from ...hops.planner import followed
from .wording import views_of

_BATCH_SIZE = 256
Hop = dict[int, float]  # its moves, each with its chance if the hop makes one of them


class Route(NamedTuple):
    """The walk from one topic."""

    moves: list[Hop]
    leaves: bool = False  # whether the topic is dropped from the nodes that later hops reach


class Program(NamedTuple):
    """What a question asks. Its answer is about the nodes that all routes reach, or that those lead to."""

    routes: list[Route]
    onward: Route  # from where two routes meet; it may have no hop
    kind: int
    chance: float  # of these choices
    trust: float  # see `Intent`


def _program(intent: Intent) -> Program:
    """From the intents of one question's walks."""
    if len(intent.moves) == 1:
        chance, place = intent.log_depths[0, 1:].softmax(0).max(0)
        depths, shared = [int(place) + 1], 0
    else:
        chance, place = log_chances_of_meetings(intent)[0].exp().max(0)
        *depths, shared = meetings(intent.moves.shape[1])[int(place)]
    depths[0] += shared
    routes = []
    for moves, leaving, depth in zip(intent.moves, intent.leaving, depths, strict=True):
        made = (moves * followed(moves))[:depth]
        totals = made.sum(1, keepdim=True).clamp(max=1)
        chance = chance * totals.prod()
        hops = [{move: own for move, own in enumerate(hop) if own} for hop in (made / totals).tolist()]
        routes.append(Route(hops, bool(leaving > 0.5)))
    onward = Route(routes[0].moves[depths[0] - shared :])
    del routes[0].moves[depths[0] - shared :]
    log_kind, kind = intent.log_kinds[0].max(0)
    sureness = min(1.0, float(chance * log_kind.exp()))
    return Program(routes, onward, int(kind), sureness, float(intent.trust[0].sigmoid()))


@torch.no_grad()
def programs_of(trained: Trained, outlines: Iterable[Words]) -> dict[Words, Program]:
    numbers = WordNumbers(trained.saved.schema.words)
    distinct = list(dict.fromkeys(outlines))
    programs: dict[Words, Program] = {}
    for first in range(0, len(distinct), _BATCH_SIZE):
        batch = distinct[first : first + _BATCH_SIZE]
        views = [views_of(outline) for outline in batch]
        intent = trained.model(numbers(view for own in views for view in own).ids.to(trained.device))
        fields = [require_finite(field).cpu().split([len(own) for own in views]) for field in intent]
        programs |= {outline: _program(Intent(*own)) for outline, *own in zip(batch, *fields, strict=True)}
    return programs
