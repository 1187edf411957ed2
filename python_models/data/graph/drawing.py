"""Draws a scene graph: its objects by their looks, or one's own nodes by their names."""

import textwrap
from typing import Any

import matplotlib
import networkx
import numpy as np
from matplotlib import colors
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from ...core.text import NAME
from ..io.media import Picture
from .graphs import Node, Scene

_MARKERS = {"cube": "s", "square": "s", "sphere": "o", "circle": "o", "cylinder": "8"}
_MARKERS |= {"triangle": "^", "cross": "P", "vbar": "|", "hbar": "_"}
_CROWDED = 40  # nodes, above which labels and edges would hide everything
_MOST_ARROWS = 150
_MOST_FOR_SPRINGS = 400
_FAINT = "#e6e6e6"
_ARROW = {"arrowstyle": "-|>", "alpha": 0.6, "shrinkA": 7, "shrinkB": 7}
# Without orange, in which a path is drawn over the scene.
_PALETTE = [matplotlib.color_sequences["tab10"][number] for number in (0, 2, 4, 5, 6, 9, 8, 3, 7)]


def laid_out(scene: Scene) -> Scene:
    """Spreads out a graph whose nodes have no positions. A graph always gets the same layout."""
    if len({node.position for node in scene.nodes}) != 1 or len(scene.nodes) == 1:
        return scene
    graph = networkx.empty_graph(len(scene.nodes))
    graph.add_edges_from(edge[:2] for edge in scene.relations)
    places = networkx.circular_layout(graph)
    if len(graph) <= _MOST_FOR_SPRINGS:
        # Weak springs between all nodes keep those without an edge from drifting off.
        springs = networkx.complete_graph(len(graph))
        networkx.set_edge_attributes(springs, 0.5 / len(graph), "weight")
        springs.add_edges_from(graph.edges, weight=0.4)
        places = networkx.spring_layout(springs, pos=places, iterations=200, seed=0)
    nodes = [node._replace(position=tuple(places[number])) for number, node in enumerate(scene.nodes)]
    return scene._replace(nodes=nodes)


def _relation_colors(scene: Scene) -> dict[str, Any]:
    """For one's own graphs. A benchmark's scene relates nearly every pair, so its edges stay faint."""
    names = sorted({name for _, _, name in scene.relations}) if scene.spellings else []
    return {name: _PALETTE[number % len(_PALETTE)] for number, name in enumerate(names)}


def _attributes(node: Node) -> list[tuple[str, str]]:
    """Each attribute's name and value, which a node holds as `color=red`."""
    return [value.partition("=")[::2] for value in node.values]


def _label(scene: Scene, node: Node, age: int) -> str:
    """`age` is the number of frames since the node was seen."""
    values = _attributes(node)
    if scene.spellings:
        name = scene.spellings[dict(values)[NAME]]
        # A number or a truth says nothing without its attribute.
        rest = [
            f"{key} {text}" if text in ("yes", "no") or not text[0].isalpha() else scene.spellings[text]
            for key, text in values
            if key != NAME
        ]
        return f"{textwrap.shorten(name, 30)}\n{textwrap.fill(', '.join(rest), 20, max_lines=2)}"
    shape = dict(values).get("shape", "")
    words = [text for name, text in values if name in ("name", "word")]
    if shape not in _MARKERS:
        words.append(shape)
    if age > 0:
        words.append(f"t−{age}")
    return " ".join(words).strip()


def _draw_node(axes: Axes, node: Node, age: int, crowded: bool) -> None:
    looks = dict(_attributes(node))
    shape = looks.get("shape", "")
    color_name = looks.get("color", "")
    color = next(filter(colors.is_color_like, (color_name, f"xkcd:{color_name}")), "silver")
    size = {"small": 9, "large": 16}.get(looks.get("size", ""), 12) / (2 if crowded else 1)
    axes.plot(
        *node.position, marker=_MARKERS.get(shape, "o"), markersize=size, markerfacecolor=color,
        markeredgecolor=color if shape.endswith("bar") else "#444444", alpha=1 / (1 + age / 2),
    )  # fmt: skip
    if looks.get("material") == "metal":
        axes.plot(*node.position, marker="*", markersize=size / 2, color="white", markeredgewidth=0)


def _draw_edges(axes: Axes, scene: Scene) -> None:
    positions = [node.position for node in scene.nodes]
    if by_relation := _relation_colors(scene):
        for source, target, name in scene.relations[:_MOST_ARROWS]:
            bend = 0.06 + 0.06 * (list(by_relation).index(name) % 4)  # so that two edges of a pair both show
            arrow = _ARROW | {"color": by_relation[name], "connectionstyle": f"arc3,rad={bend}"}
            axes.annotate("", positions[target], positions[source], arrowprops=arrow, zorder=0)
        return
    for first, second in {tuple(sorted(edge[:2])) for edge in scene.relations}:
        ends = np.array([positions[first], positions[second]])
        axes.plot(*ends.T, color=_FAINT, linewidth=0.6, zorder=0)


def draw_scene(axes: Axes, scene: Scene, frame: int, image: Picture | None) -> None:
    """Shows the image, or else sketches the nodes that were seen up to `frame`."""
    axes.set(xticks=[], yticks=[])
    if image is not None:
        axes.imshow(image.pixels, extent=image.extent)
        axes.autoscale(False)
        return
    crowded = len(scene.nodes) > _CROWDED
    if not crowded:
        _draw_edges(axes, scene)
    for node in (node for node in scene.nodes if node.frame <= frame):
        _draw_node(axes, node, frame - node.frame, crowded)
        if not crowded:
            label = _label(scene, node, frame - node.frame)
            axes.annotate(
                label, node.position, (0, -14), textcoords="offset points", ha="center", va="top", fontsize=7
            )
    axes.margins(0.18)
    axes.invert_yaxis()


def scene_legend(scene: Scene) -> list[Line2D]:
    """What `draw_scene`'s markers and lines stand for."""
    values = {value for node in scene.nodes for value in node.values}
    markers = {shape: marker for shape, marker in _MARKERS.items() if f"shape={shape}" in values}
    markers |= {"metal": "*"} if "material=metal" in values else {}
    handles = [
        Line2D([], [], marker=marker, color="gray", linestyle="", label=name)
        for name, marker in markers.items()
    ]
    if scene.relations and len(scene.nodes) <= _CROWDED:
        lines = _relation_colors(scene) or {"related": _FAINT}
        # Matplotlib leaves a label that begins with an underscore out of a legend.
        handles += [Line2D([], [], color=color, label=f" {name}") for name, color in list(lines.items())[:20]]
    return handles
