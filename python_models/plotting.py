"""Figures that need no screen, and in which users' text stays text."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib import colors
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .data.graph.graphs import Node, Scene
from .errors import InputError

_MARKERS = {"cube": "s", "square": "s", "sphere": "o", "circle": "o", "cylinder": "8"}
_MARKERS |= {"triangle": "^", "cross": "P", "vbar": "|", "hbar": "_"}
_PLAIN_TEXT: Any = {"text.parse_math": False, "text.usetex": False}


@contextmanager
def new_figure(width: float, height: float) -> Iterator[Figure]:
    """The size is in inches. Text that is added within the block is never read as a formula."""
    with matplotlib.rc_context(_PLAIN_TEXT):
        yield Figure((width, height), dpi=110, layout="constrained")


def save_figure(figure: Figure, out: Path) -> None:
    """The file's ending chooses its format."""
    if out.suffix.lower().lstrip(".") not in figure.canvas.get_supported_filetypes():
        raise InputError(f"{out} should end in .png, .svg or .pdf")
    out.parent.mkdir(parents=True, exist_ok=True)
    with matplotlib.rc_context(_PLAIN_TEXT):
        figure.savefig(out)


@contextmanager
def saved_figure(out: Path, width: float, height: float) -> Iterator[Figure]:
    with new_figure(width, height) as figure:
        yield figure
    save_figure(figure, out)


def _draw_node(axes: Axes, node: Node, age: int, crowded: bool) -> None:
    values = [value.partition("=")[::2] for value in node.values]
    looks = dict(values)
    shape, color = looks.get("shape", ""), looks.get("color", "")
    color = next((c for c in (color, f"xkcd:{color}") if c and colors.is_color_like(c)), "silver")
    size = {"small": 9, "large": 16}.get(looks.get("size", ""), 12) / (1 + crowded)
    axes.plot(
        *node.position, marker=_MARKERS.get(shape, "o"), markersize=size, markerfacecolor=color,
        markeredgecolor=color if shape.endswith("bar") else "#444444", alpha=1 / (1 + age / 2),
    )  # fmt: skip
    if looks.get("material") == "metal":
        axes.plot(*node.position, marker="*", markersize=size / 2, color="white", markeredgewidth=0)
    label = [text for name, text in values if name in ("name", "word")]
    label += [shape] * (shape not in _MARKERS) + [f"t−{age}"] * (age > 0)
    if not crowded:
        text = " ".join(label).strip()
        axes.annotate(text, node.position, (0, -17), textcoords="offset points", ha="center", fontsize=7)


def draw_scene(axes: Axes, scene: Scene, frame: int, image: np.ndarray | None) -> None:
    axes.set(xticks=[], yticks=[])
    if image is not None:
        axes.imshow(image)
        axes.autoscale(False)
        return
    crowded = len(scene.nodes) > 40
    for i, j in () if crowded else {tuple(sorted(edge[:2])) for edge in scene.relations}:
        ends = np.array([scene.nodes[i].position, scene.nodes[j].position])
        axes.plot(*ends.T, color="#e6e6e6", linewidth=0.6, zorder=0)
    for node in scene.nodes:
        if node.frame <= frame:
            _draw_node(axes, node, frame - node.frame, crowded)
    axes.margins(0.18)
    axes.invert_yaxis()
