"""The descriptions within a count or a yes-or-no question about triples, and how many nodes fit each."""

from collections.abc import Iterator, Sequence

from ....core.family import Trained
from ....core.text import Words
from ...hops.knowledge import NODES
from ..singles import BETWEEN, Description, described
from .following import Task, Walk, destinations, where_routes_meet
from .routes import Hop, Route


def _turned_round(route: Route, relations: int) -> list[Hop]:
    return [
        {(move + relations) % (2 * relations): own for move, own in hop.items()} for hop in route.moves[::-1]
    ]


def _partial_routes(task: Task, relations: int) -> Iterator[tuple[int, Route]]:
    """From each topic to each node on the way. Where two routes meet is chance, so each is continued."""
    routes = task.program.routes
    for number, route in enumerate(routes):
        hops = route.moves
        if len(routes) > 1:
            hops = hops + _turned_round(routes[1 - number], relations)
        yield from ((number, route._replace(moves=hops[:made])) for made in range(1, len(hops)))


def descriptions(trained: Trained, asked: Sequence[tuple[Words, Task]]) -> list[list[Description]]:
    """For each outline and its task. A list of nodes has none, as it shows all that fit."""
    relations = trained.saved.schema.relations
    found: list[list[Description]] = [[] for _ in asked]
    studied = [(row, task) for row, (_, task) in enumerate(asked) if task.program.kind != NODES]
    parts = [(row, task, *part) for row, task in studied for part in _partial_routes(task, len(relations))]
    walks = [Walk(task.graph, {task.topics[number]: 1.0}, route) for _, task, number, route in parts]
    for (row, task, number, route), nodes in zip(parts, destinations(trained, walks), strict=True):
        way, relation = divmod(max(last := route.moves[-1], key=last.__getitem__), len(relations))
        hop = f"kind {task.program.kind}, topic {number}, hop {len(route.moves)}"
        # "The director of" may be one node, where "the actors of" are many.
        for kind in (hop, f"{hop} {('against', 'along')[way]} {relations[relation]}"):
            found[row] += described(asked[row][0], kind, BETWEEN, len(nodes))
    going_on = [(row, task) for row, task in studied if task.program.onward.moves]
    for (row, task), nodes in zip(
        going_on, where_routes_meet(trained, [task for _, task in going_on]), strict=True
    ):
        found[row] += described(asked[row][0], f"kind {task.program.kind}, meeting", BETWEEN, len(nodes))
    return found
