"""Draws each step of each path on the scene graph, or on its image (the paper's Fig. 5)."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..data.graph.graphs import Node, Scene
from ..plotting import draw_scene, saved_figure
from .predict import Answer, Route

_HIGHLIGHT = "#ff5c00"
_VISIBLE = 0.05  # the least mass that is drawn
_MOST_ARROWS = 12


def _draw_step(axes: Axes, nodes: Sequence[Node], route: Route, step: int) -> None:
    mass = route.mass[step].clip(0, 1)
    for j in np.flatnonzero(mass > _VISIBLE).tolist():
        ring = {"markerfacecolor": "none", "markeredgewidth": 0.5 + 2.5 * mass[j], "markersize": 27}
        axes.plot(*nodes[j].position, "o", color=_HIGHLIGHT, alpha=0.2 + 0.8 * mass[j], **ring)
    if step and (before := route.mass[step - 1]).max(initial=0) > 0.5:
        source = int(before.argmax())
        for j in np.argsort(-mass)[:_MOST_ARROWS].tolist():
            if j != source and mass[j] > 0.2:
                arrow = {"arrowstyle": "-|>", "color": _HIGHLIGHT, "shrinkA": 8, "shrinkB": 14}
                arrow |= {"linewidth": 2 * mass[j], "alpha": mass[j]}
                axes.annotate("", nodes[j].position, nodes[source].position, arrowprops=arrow)
    words = textwrap.fill(" ".join(route.words[step]), 34, max_lines=3)
    axes.set_title(f"step {step + 1}" + f": {words}" * bool(words), fontsize=9)


def _fill(figure: Figure, scene: Scene, frame: int, routes: list[Route], image: np.ndarray | None) -> None:
    grid = figure.subplots(len(routes), len(routes[0].mass), squeeze=False)
    for route, row in zip(routes, grid, strict=True):
        row[0].set_ylabel(route.name)
        for step, axes in enumerate(row):
            draw_scene(axes, scene, frame, image)
            _draw_step(axes, scene.nodes, route, step)


def draw(
    out: Path, scene: Scene, frame: int, question: str, answer: Answer, image: np.ndarray | None
) -> None:
    """A row for each path and a column for each step. Rings show where the mass is."""
    rows, steps = len(answer.routes), len(answer.routes[0].mass)
    with saved_figure(out, max(3 * steps, 6), 2.4 * rows + 0.8) as figure:
        _fill(figure, scene, frame, answer.routes, image)
        how = ", ".join(f"{gate}: {choice}" for gate, choice in answer.choices.items())
        asked = textwrap.fill(question, max(30 * steps, 60), max_lines=4)
        figure.suptitle(f"{asked}\n{answer}   [{how}]", fontsize=11)
