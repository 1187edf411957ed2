"""Draws LOGNet's graph and word bindings at each step (Fig. 6.5), and models' attention (Fig. 7.6)."""

import math
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from ..data.graph import clevr
from ..data.graph.graphs import Scene
from ..plotting import draw_scene, saved_figure
from .predict import Answer

_EDGE, _BINDING, _ATTENTION = "#e4002b", "#0097a7", "#00a651"
_MOST_EDGES, _MOST_BINDINGS, _COLUMNS = 6, 5, 4


class Backdrop(NamedTuple):
    """An image, or else a scene to sketch."""

    image: np.ndarray | None
    scene: Scene | None

    def draw(self, axes: Axes, answer: Answer) -> np.ndarray:
        """Returns the regions' corners in the axes' units."""
        draw_scene(axes, (self.scene or Scene("", []))._replace(relations=()), 0, self.image)
        width, height = clevr.IMAGE_SIZE if self.image is None else self.image.shape[1::-1]
        axes.set(xlim=(0, width), ylim=(height, 0), aspect="equal")
        return answer.regions.boxes[: answer.output.object_attention.shape[1]] * ([width, height] * 2)


def _draw_attention(axes: Axes, boxes: np.ndarray, attention: np.ndarray) -> None:
    for (left, top, right, bottom), share in zip(boxes, attention, strict=True):
        if share > 0.05:
            style = {"fill": False, "color": _ATTENTION, "linewidth": 0.5 + 4 * share}
            axes.add_patch(Rectangle((left, top), right - left, bottom - top, **style))
            axes.annotate(
                f"{share:.0%}", (left, top), (2, -9), textcoords="offset points", color=_ATTENTION, size=8
            )


def _draw_edges(axes: Axes, centres: np.ndarray, factor: np.ndarray) -> None:
    pairs = np.transpose(np.triu_indices(len(factor), 1))
    weights = (factor[pairs[:, 0]] * factor[pairs[:, 1]]).sum(1)
    for edge in np.argsort(-weights)[:_MOST_EDGES]:
        share = weights[edge] / (weights.max() + 1e-12)
        axes.plot(*centres[pairs[edge]].T, color=_EDGE, linewidth=0.4 + 2 * share, alpha=0.15 + 0.85 * share)


def _draw_bindings(axes: Axes, centres: np.ndarray, binding: np.ndarray, entities: list[str]) -> None:
    strongest = np.sort(np.argsort(-binding.max(0))[:_MOST_BINDINGS])
    for place, entity in enumerate(strongest):
        node, text = binding[:, entity].argmax(), textwrap.shorten(entities[entity], 16, placeholder="…")
        line = {
            "arrowstyle": "-",
            "color": _BINDING,
            "linewidth": 0.3 + 3 * binding[node, entity] / binding.max(),
        }
        spot = (place + 0.5) / len(strongest), -0.09
        axes.annotate(
            text, centres[node], spot, textcoords="axes fraction", ha="center", size=8, arrowprops=line
        )


def _strongest(names: list[str], weights: np.ndarray) -> str:
    shown = [f"{names[i]} {weights[i]:.0%}" for i in np.argsort(-weights)[:3] if weights[i] > 0.05]
    return textwrap.shorten(", ".join(shown), 46, placeholder="…")


def draw_steps(out: Path, backdrop: Backdrop, question: str, answer: Answer) -> None:
    """A panel for each step. Boxes show attention; LOGNet adds its strongest edges and bindings."""
    trace = answer.output.reasoning
    steps = trace.object_attention.shape[1]
    on_words = trace.word_attention[0].unflatten(0, (steps, -1)).mean(1).numpy()
    rows, columns = math.ceil(steps / _COLUMNS), min(steps, _COLUMNS)
    with saved_figure(out, max(3.6 * columns, 6), 3.0 * rows + 0.6) as figure:
        for step in range(steps):
            axes = figure.add_subplot(rows, columns, step + 1)
            boxes = backdrop.draw(axes, answer)
            centres = (boxes[:, :2] + boxes[:, 2:]) / 2
            _draw_attention(axes, boxes, trace.object_attention[0, step].numpy())
            if trace.adjacency_factor is not None:
                _draw_edges(axes, centres, trace.adjacency_factor[0, step].numpy())
            if trace.binding is not None:
                _draw_bindings(axes, centres, trace.binding[0, step].numpy(), answer.entities)
            axes.set_title(f"step {step + 1}: {_strongest(answer.entities, on_words[step])}", fontsize=8)
        figure.suptitle(
            f"{textwrap.fill(question, max(36 * columns, 60), max_lines=4)}\n{answer}", fontsize=11
        )


def draw_comparison(out: Path, backdrop: Backdrop, question: str, answers: Mapping[str, Answer]) -> None:
    """A panel for each model, with its attention over all steps."""
    with saved_figure(out, 4.4 * len(answers), 4.0) as figure:
        for axes, (name, answer) in zip(
            figure.subplots(1, len(answers), squeeze=False)[0], answers.items(), strict=True
        ):
            _draw_attention(axes, backdrop.draw(axes, answer), answer.output.object_attention[0].numpy())
            axes.set_title(f"{name}: {answer}", fontsize=10)
            axes.set_xlabel(_strongest(list(answer.words), answer.output.word_attention[0].numpy()))
        figure.suptitle(textwrap.fill(question, 90, max_lines=4), fontsize=11)
