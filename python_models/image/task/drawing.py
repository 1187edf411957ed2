"""Draws LOGNet's graph and word bindings at each step (Fig. 6.5), and models' attention (Fig. 7.6)."""

import math
import textwrap
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle

from ...core.plotting import new_figure
from ...data.graph import clevr
from ...data.graph.drawing import draw_scene, scene_legend
from ...data.graph.graphs import Scene
from ...data.image.regions import WHOLE_IMAGE
from ...data.io.media import Picture
from .attention import Attention
from .batches import grid_side

_EDGE = "#e4002b"
_BINDING = "#0097a7"
_ATTENTION = "#00a651"
_MOST_EDGES = 6
_MOST_BINDINGS = 5
_MOST_BOXES = 6
_COLUMNS = 4
_DARKEST_CELL = 0.8
_WHOLE_IMAGE_MARK: Any = {"marker": "+", "color": "#444444", "linestyle": "", "markersize": 10}


def _has_whole_image(attended: Attention) -> bool:
    """Scenes and GQA's features have a region that is all of the image, and lines to it end at the centre."""
    return bool((attended.regions.boxes == WHOLE_IMAGE).all(1).any())


class Backdrop(NamedTuple):
    """An image, or else a scene to sketch. With neither, regions are drawn in an empty frame."""

    image: Picture | None
    scene: Scene | None

    def draw(self, axes: Axes, attended: Attention) -> np.ndarray:
        """Returns the regions' corners in the axes' units."""
        if self.image is not None:
            axes.imshow(self.image.pixels, extent=self.image.extent)
        elif self.scene is not None:
            draw_scene(axes, self.scene._replace(relations=()), 0, None)
        width, height = clevr.IMAGE_SIZE if self.image is None else self.image.size
        axes.set(xlim=(0, width), ylim=(height, 0), aspect="equal", xticks=[], yticks=[])
        if _has_whole_image(attended):
            axes.plot(width / 2, height / 2, **_WHOLE_IMAGE_MARK)
        return attended.regions.boxes[: attended.output.object_attention.shape[1]] * ([width, height] * 2)


def _draw_attention(axes: Axes, boxes: np.ndarray, attention: np.ndarray, as_cells: bool) -> None:
    """Veils a grid's neglected cells, or frames the regions that get the most attention."""
    if as_cells:
        for box, share in zip(boxes, attention / attention.max(), strict=True):
            shade = {"facecolor": "black", "alpha": _DARKEST_CELL * (1 - share)}
            axes.add_patch(Rectangle(box[:2], *(box[2:] - box[:2]), **shade))
        return
    for region in np.argsort(-attention)[: min(_MOST_BOXES, len(boxes))]:
        box = boxes[region]
        share = attention[region]
        if share >= attention.max() / 10:
            style = {"fill": False, "color": _ATTENTION, "linewidth": 0.5 + 4 * share}
            axes.add_patch(Rectangle(box[:2], *(box[2:] - box[:2]), **style))
            label = {"facecolor": _ATTENTION, "edgecolor": "none", "pad": 1}
            has_room_above = box[1] > 0.08 * axes.get_ylim()[0]
            place = "bottom" if has_room_above else "top"
            axes.text(box[0], box[1], f"{share:.0%}", va=place, color="white", size=7, bbox=label)


def _draw_edges(axes: Axes, centres: np.ndarray, factor: np.ndarray) -> None:
    pairs = np.transpose(np.triu_indices(len(centres), 1))
    weights = (factor[pairs[:, 0]] * factor[pairs[:, 1]]).sum(1)
    for edge in np.argsort(-weights)[:_MOST_EDGES]:
        share = weights[edge] / (weights.max() + 1e-12)
        axes.plot(*centres[pairs[edge]].T, color=_EDGE, linewidth=0.4 + 2 * share, alpha=0.15 + 0.85 * share)


def _draw_bindings(axes: Axes, centres: np.ndarray, binding: np.ndarray, entities: list[str]) -> None:
    if not binding.any():  # an image without regions
        return
    strongest = np.sort(np.argsort(-binding.max(0))[:_MOST_BINDINGS])
    for place, entity in enumerate(strongest):
        node = binding[:, entity].argmax()
        text = textwrap.shorten(entities[entity], 16, placeholder="…")
        line = {
            "arrowstyle": "-",
            "color": _BINDING,
            "linewidth": 0.3 + 3 * binding[node, entity] / binding.max(),
        }
        spot = (place + 0.5) / len(strongest), -0.09
        axes.annotate(
            text, centres[node], spot, textcoords="axes fraction", ha="center", size=8, arrowprops=line
        )


def _strongest(names: Sequence[str], weights: np.ndarray) -> str:
    places = [place for place in np.argsort(-weights)[:3] if weights[place] >= weights.max() / 10]
    shown = [f"{names[place]} {weights[place]:.0%}" for place in places]
    return textwrap.shorten(", ".join(shown), 46, placeholder="…")


def _attention_keys(backdrop: Backdrop, models: Collection[Attention]) -> list[Artist]:
    """The legend's entries for what every panel has."""
    are_grids = [bool(grid_side(attended.regions)) for attended in models]
    keys: list[Artist] = [Line2D([], [], linestyle="", label="word N%: attention on that word")]
    if not all(are_grids):
        keys.append(Patch(fill=False, edgecolor=_ATTENTION, linewidth=2, label="attention on a region"))
    if any(are_grids):
        keys.append(Patch(color="black", alpha=_DARKEST_CELL, label="a cell with little attention"))
    if any(map(_has_whole_image, models)):
        keys.append(Line2D([], [], label="the whole image, as a region", **_WHOLE_IMAGE_MARK))
    if backdrop.image is None and backdrop.scene is not None:
        keys += scene_legend(backdrop.scene._replace(relations=()))
    return keys


def _finish(figure: Figure, title: str, keys: list[Artist]) -> None:
    figure.suptitle(title, fontsize=11)
    columns = int(figure.get_figwidth() / 2.4)
    figure.legend(handles=keys, loc="outside lower center", ncols=columns, frameon=False, fontsize=8)


def draw_steps(backdrop: Backdrop, question: str, attended: Attention) -> Figure:
    """A panel for each step. Boxes show attention; LOGNet adds its strongest edges and bindings."""
    trace = attended.output.reasoning
    steps = trace.object_attention.shape[1]
    on_words = trace.word_attention[0].unflatten(0, (steps, -1)).mean(1).numpy()
    as_cells = bool(grid_side(attended.regions))
    rows = math.ceil(steps / _COLUMNS)
    columns = min(steps, _COLUMNS)
    with new_figure(max(3.6 * columns, 6), 3.0 * rows + 1.1) as figure:
        for step in range(steps):
            axes = figure.add_subplot(rows, columns, step + 1)
            boxes = backdrop.draw(axes, attended)
            centres = (boxes[:, :2] + boxes[:, 2:]) / 2
            _draw_attention(axes, boxes, trace.object_attention[0, step].numpy(), as_cells)
            if trace.adjacency_factor is not None:
                _draw_edges(axes, centres, trace.adjacency_factor[0, step].numpy())
            if trace.binding is not None:
                _draw_bindings(axes, centres, trace.binding[0, step].numpy(), attended.entities)
            axes.set_title(f"step {step + 1}: {_strongest(attended.entities, on_words[step])}", fontsize=8)
        keys = _attention_keys(backdrop, [attended])
        if trace.adjacency_factor is not None:
            keys.append(Line2D([], [], color=_EDGE, linewidth=2, label="a strong edge of the step's graph"))
        if trace.binding is not None:
            keys.append(Line2D([], [], color=_BINDING, linewidth=2, label="a word, bound to a region"))
        _finish(
            figure, f"{textwrap.fill(question, max(36 * columns, 60), max_lines=4)}\n{attended.answer}", keys
        )
    return figure


def draw_comparison(backdrop: Backdrop, question: str, models: Mapping[str, Attention]) -> Figure:
    """A panel for each model, with its attention over all steps."""
    with new_figure(4.4 * len(models), 4.4) as figure:
        panels = figure.subplots(1, len(models), squeeze=False)[0]
        for axes, (name, attended) in zip(panels, models.items(), strict=True):
            attention = attended.output.object_attention[0].numpy()
            _draw_attention(axes, backdrop.draw(axes, attended), attention, bool(grid_side(attended.regions)))
            axes.set_title(f"{name}: {attended.answer}", fontsize=10)
            axes.set_xlabel(_strongest(attended.words, attended.output.word_attention[0].numpy()))
        _finish(figure, textwrap.fill(question, 90, max_lines=4), _attention_keys(backdrop, models.values()))
    return figure
