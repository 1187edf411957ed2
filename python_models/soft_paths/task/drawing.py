"""Draws each word's step, and each step of each path on the scene graph or its image (the paper's Fig. 5)."""

import math
import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D

from ...core.plotting import new_figure
from ...data.graph.drawing import draw_scene, laid_out, scene_legend
from ...data.graph.graphs import Scene
from ...data.io.media import read_picture
from .exam import Asked, Verdict
from .routes import Route

_HIGHLIGHT = "#ff5c00"
_HELD = "#1f6fd0"
_VISIBLE = 0.05  # the least mass that is drawn
_MOST_ARROWS = 12
_MOST_COLUMNS = 4
_MOST_NODES = 200  # of one's own graph, beyond which only the path's nodes are drawn
_MOST_ON_THE_PATH = 30
_MOST_PANELS = 24
_MOST_WORDS = 120
_LETTERS_AN_INCH = 10.5  # in the strip of words


def _draw_rings(axes: Axes, scene: Scene, mass: np.ndarray, color: str, size: float) -> None:
    for j in np.flatnonzero(mass > _VISIBLE).tolist():
        share = min(float(mass[j]), 1)
        ring = {"markerfacecolor": "none", "markeredgewidth": 0.5 + 2 * share, "markersize": size}
        axes.plot(*scene.nodes[j].position, "o", color=color, alpha=0.2 + 0.8 * share, **ring)  # type: ignore[arg-type]


def _draw_move(axes: Axes, scene: Scene, before: np.ndarray, after: np.ndarray) -> None:
    sources = np.flatnonzero(before > 0.5).tolist() if before.sum() > 1.5 else [int(before.argmax())]
    targets = np.flatnonzero(after > 0.2).tolist()
    pairs = [(i, j) for i in sources for j in targets if i != j and before[i] > 0.5]
    if len(sources) > 1:  # only the edges say which of them leads where
        joined = {frozenset(edge[:2]) for edge in scene.relations}
        pairs = [pair for pair in pairs if frozenset(pair) in joined]
    for i, j in pairs[:_MOST_ARROWS]:
        share = min(float(after[j]), 1)
        arrow = {"arrowstyle": "-|>", "color": _HIGHLIGHT, "shrinkA": 8, "shrinkB": 13}
        arrow |= {"linewidth": 2 * share, "alpha": share}
        axes.annotate("", scene.nodes[j].position, scene.nodes[i].position, arrowprops=arrow)


def _draw_step(axes: Axes, scene: Scene, route: Route, step: int) -> None:
    action = route.actions[step] if route.actions else ""
    _draw_rings(axes, scene, route.mass[step], _HIGHLIGHT, 25)
    if step and scene.nodes and (not action or action.startswith("move")):
        _draw_move(axes, scene, route.mass[step - 1], route.mass[step])
    words = textwrap.fill(" ".join(route.words[step]), 40, max_lines=2)
    axes.set_title(f"step {step + 1}" + f", {action}" * bool(action) + f"\n{words}", fontsize=9)


def _wrapped(word_steps: Sequence[tuple[str, str]], letters: float) -> list[tuple[int, float, str, str]]:
    """Each word with its step, after its line and the place of its middle."""
    placed = []
    line = 0
    used = 0.0
    for word, step in word_steps[:_MOST_WORDS]:
        step = step.replace(": ", ":\n")
        width = max(len(word), 0.75 * max(map(len, step.split("\n")))) + 1.5
        if used and used + width > letters:
            line = line + 1
            used = 0.0
        placed.append((line, (used + width / 2) / letters, word, step))
        used += width
    margins = {line: (1 - middle - len(word) / letters / 2) / 2 for line, middle, word, _ in placed}
    return [(line, middle + margins[line], word, step) for line, middle, word, step in placed]


def _draw_words(strip: SubFigure, placed: list[tuple[int, float, str, str]]) -> None:
    lines = placed[-1][0] + 1
    for line, middle, word, step in placed:
        top = 1 - (line + 0.05) / lines
        strip.text(middle, top, word, ha="center", va="top", fontsize=11, color="black" if step else "gray")
        strip.text(middle, top - 0.36 / lines, step, ha="center", va="top", fontsize=8, color=_HIGHLIGHT)


def _legend(scene: Scene, has_image: bool, shows_held: bool) -> list[Line2D]:
    rings = {"on the path (fainter is less sure)": _HIGHLIGHT} | (
        {"held for later": _HELD} if shows_held else {}
    )
    handles = [
        Line2D(
            [], [], marker="o", markersize=11, markerfacecolor="none", color=color, linestyle="", label=label
        )
        for label, color in rings.items()
    ]
    handles.append(Line2D([], [], color=_HIGHLIGHT, marker=">", markevery=[1], label="the move"))
    return handles if has_image else handles + scene_legend(scene)


def _with_a_sure_end(route: Route) -> Route:
    """A query takes the mean over its destinations, so it does not matter how faint they all are."""
    mass = route.mass.copy()
    mass[-1] /= mass[-1].max(initial=1e-12)
    return route._replace(mass=mass)


def _only_the_path(scene: Scene, routes: list[Route]) -> tuple[Scene, list[Route]]:
    mass = np.concatenate([route.mass for route in routes])
    # A step that holds few nodes says most.
    weight = (mass / (mass.sum(1, keepdims=True) + 1)).max(0)
    weightiest = np.argsort(-weight)[:_MOST_ON_THE_PATH].tolist()
    kept = sorted(node for node in weightiest if mass[:, node].max() > _VISIBLE)
    number = {node: place for place, node in enumerate(kept)}
    edges = [(number[i], number[j], name) for i, j, name in scene.relations if i in number and j in number]
    scene = scene._replace(nodes=[scene.nodes[node] for node in kept], relations=edges)
    return scene, [route._replace(mass=route.mass[:, kept]) for route in routes]


def draw(asked: Asked, verdict: Verdict) -> Figure:
    """A panel for each step. Rings show where the mass is."""
    answer, _, account = verdict
    image = read_picture(asked.image) if asked.image else None
    scene = asked.scene
    if scene.spellings and len(scene.nodes) > _MOST_NODES:
        scene, shown = _only_the_path(scene, account.routes)
        account = account._replace(routes=shown)
    scene = laid_out(scene)
    held = next((route for route in account.routes if route.name == "held set"), None)
    routes = [route for route in account.routes if route is not held]
    if answer.answer is not None and account.choices["head"] == "query" and len(account.routes) == 1:
        routes = [_with_a_sure_end(routes[0])]
    panels = [(route, step) for route in routes for step in range(len(route.mass))][:_MOST_PANELS]
    columns = len(routes[0].mass) if len(routes) > 1 else min(len(panels), _MOST_COLUMNS)
    rows = math.ceil(len(panels) / columns)
    panel_width, panel_height = (4.2, 3.9) if scene.spellings else (3, 2.5)
    width = max(panel_width * columns, 7)
    placed = _wrapped(account.word_steps, _LETTERS_AN_INCH * width)
    strip_height = 0.6 * (placed[-1][0] + 1)
    with new_figure(width, panel_height * rows + strip_height + 1.3) as figure:
        strip, body = figure.subfigures(
            2, 1, squeeze=False, height_ratios=[strip_height, panel_height * rows]
        ).flat
        _draw_words(strip, placed)
        for number, (route, step) in enumerate(panels, 1):
            axes = body.add_subplot(rows, columns, number)
            draw_scene(axes, scene, asked.question.frame, image)
            _draw_step(axes, scene, route, step)
            if held:
                _draw_rings(axes, scene, held.mass[step], _HELD, 32)
            if len(routes) > 1 and not step:
                axes.set_ylabel(route.name)
        how = ", ".join(f"{gate}: {choice}" for gate, choice in account.choices.items())
        # The strip of words shows the question as the model got it, which may be reworded.
        lines = asked.question.text, f"{answer}   [{how}]"
        title = "\n".join(textwrap.fill(line, int(9 * width), max_lines=2) for line in lines)
        figure.suptitle(title, fontsize=12)
        handles = _legend(scene, image is not None, held is not None)
        figure.legend(
            handles=handles, loc="outside lower center", ncols=int(width / 1.7), fontsize=8, frameon=False
        )
    return figure
