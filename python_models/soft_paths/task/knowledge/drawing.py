"""Draws the chains of facts behind an answer, and nothing else of the graph."""

import textwrap
from collections import defaultdict
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ....core.answers import Answer
from ....core.plotting import new_figure
from .links import Link

_MOST_CHAINS = 12
_HALF_A_BOX = 0.22  # of a column's width
_TOPIC, _BETWEEN, _ANSWER = "#cfe2f8", "#eeeeee", "#ffd9bf"
_Place = tuple[float, float]


def _draw_link(axes: Axes, link: Link, start: _Place, end: _Place) -> None:
    """The arrow points from the fact's head to its tail."""
    start = start[0] + _HALF_A_BOX, start[1]
    end = end[0] - _HALF_A_BOX, end[1]
    style = {"arrowstyle": "<|-" if link.is_reversed else "-|>", "color": "gray"}
    axes.annotate("", end, start, arrowprops=style, zorder=1)
    x, y = ((first + second) / 2 for first, second in zip(start, end, strict=True))
    ground = {"facecolor": "white", "edgecolor": "none", "pad": 1}
    axes.text(x, y, link.relation[:30], ha="center", va="center", fontsize=8, bbox=ground)


def draw(question: str, answer: Answer, topics: Sequence[str], chains: Sequence[Sequence[Link]]) -> Figure:
    """A column for each hop, with the answers in the last."""
    shown = chains[:_MOST_CHAINS]
    last = max(map(len, shown), default=0)
    columns = defaultdict(list, {0: [] if shown else list(topics)})
    links: dict[tuple[int, Link], None] = {}
    for chain in shown:
        for column, link in enumerate(chain, last - len(chain)):
            links[column, link] = None
            columns[column].append(link.start)
            columns[column + 1].append(link.end)
    distinct = {column: list(dict.fromkeys(names)) for column, names in columns.items()}
    places = {
        (column, name): (float(column), 1 - (row + 0.5) / len(names))
        for column, names in distinct.items()
        for row, name in enumerate(names)
    }
    with new_figure(max(7, 3 * (last + 1)), 1.8 + 0.6 * max(map(len, distinct.values()))) as figure:
        axes = figure.add_subplot(xlim=(-0.4, last + 0.4), ylim=(0, 1))
        axes.set_axis_off()
        for column, link in links:
            _draw_link(axes, link, places[column, link.start], places[column + 1, link.end])
        for (column, name), place in places.items():
            color = _ANSWER if shown and column == last else _TOPIC if name in topics else _BETWEEN
            box = {"boxstyle": "round", "facecolor": color, "edgecolor": "gray"}
            axes.text(
                *place, textwrap.fill(name, 18, max_lines=2), ha="center", va="center", size=9, bbox=box
            )
        lines = [textwrap.fill(line, 70, max_lines=2) for line in (question, str(answer))]
        if len(chains) > len(shown):
            lines.append(f"the first {len(shown)} of {len(chains):,} chains")
        figure.suptitle("\n".join(lines), fontsize=11)
    return figure
