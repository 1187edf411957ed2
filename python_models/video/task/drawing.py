"""Draws which clips, subsets of clips and lines of the subtitles an answer rests on."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from ...core.answers import Answer
from ...core.plotting import new_figure
from .evidence import Evidence, Subset
from .sources import Video

_FOR = "#0072b2"
_AGAINST = "#d55e00"
_MEMBER = "#333333"
_MOST_ROWS = 8
_LEAST_SCALE = 0.1  # of an axis of effects, so that rounding errors do not fill it


def _colours(effects: Sequence[float]) -> list[str]:
    return [_FOR if effect >= 0 else _AGAINST for effect in effects]


def _strongest(effects: Sequence[float]) -> list[int]:
    return np.argsort(-np.abs(effects), kind="stable")[:_MOST_ROWS].tolist()


def _scale(effects: Sequence[float]) -> tuple[float, float]:
    return 1.1 * min(-_LEAST_SCALE, *effects), 1.1 * max(_LEAST_SCALE, *effects)


def _title(name: str, count: int) -> str:
    return f"{name}: the {_MOST_ROWS} of {count} that matter most" if count > _MOST_ROWS else name


def _draw_frames(axes: Axes, frames: np.ndarray) -> None:
    for clip, frame in enumerate(frames):
        axes.imshow(frame, extent=(clip - 0.48, clip + 0.48, 0, 1), aspect="auto")
    axes.set(xlim=(-0.5, len(frames) - 0.5), ylim=(0, 1))
    axes.set_title("The middle frame of each clip", fontsize=10)
    axes.set_axis_off()


def _name_clips(axes: Axes, video: Video, count: int) -> None:
    captions = video.captions or [""] * count
    axes.set_xticks(range(count), [f"{clip + 1} {caption}".strip() for clip, caption in enumerate(captions)])
    axes.set(xlim=(-0.5, count - 0.5), xlabel="clip")


def _draw_clips(axes: Axes, effects: list[float], measure: str) -> None:
    axes.bar(range(len(effects)), effects, color=_colours(effects))
    axes.axhline(0, color=_MEMBER, linewidth=0.6)
    axes.set(ylim=_scale(effects), ylabel=measure)
    axes.set_title("Clips", fontsize=10)


def _draw_rows(axes: Axes, effects: list[float], measure: str) -> None:
    axes.barh(range(len(effects)), effects, color=_colours(effects))
    axes.axvline(0, color=_MEMBER, linewidth=0.6)
    axes.set(yticks=[], ylim=(len(effects) - 0.5, -0.5), xlim=_scale(effects), xlabel=measure)
    axes.locator_params("x", nbins=3)


def _draw_subsets(members: Axes, bars: Axes, subsets: list[Subset], measure: str) -> None:
    shown = [subsets[number] for number in _strongest([subset.effect for subset in subsets])]
    for row, subset in enumerate(shown):
        members.axhline(row, color="#dddddd", linewidth=0.8, zorder=0)
        members.plot(subset.clips, [row] * len(subset.clips), "o", color=_MEMBER)
    members.set(yticks=[], ylim=(len(shown) - 0.5, -0.5))
    members.set_title(_title("Subsets of clips", len(subsets)), fontsize=10)
    _draw_rows(bars, [subset.effect for subset in shown], measure)


def _draw_cues(lines: Axes, bars: Axes, video: Video, effects: list[float], measure: str) -> None:
    cues = video.cues or []
    shown = sorted(_strongest(effects))
    for row, line in enumerate(shown):
        text = textwrap.shorten(" ".join(cues[line].words), 70, placeholder="…")
        lines.text(0.01, row, f"{cues[line].start:.1f} s   {text}", va="center", fontsize=9)
    lines.set(xticks=[], yticks=[], ylim=(len(shown) - 0.5, -0.5))
    lines.set_title(_title("Lines of the subtitles", len(cues)), fontsize=10)
    _draw_rows(bars, [effects[line] for line in shown], measure)


def _legend(evidence: Evidence, counts: bool) -> list[Artist]:
    handles: list[Artist] = [
        Patch(color=_FOR, label="raises the count" if counts else "supports the answer"),
        Patch(color=_AGAINST, label="lowers the count" if counts else "speaks against it"),
    ]
    if evidence.subsets:
        handles.append(Line2D([], [], color=_MEMBER, marker="o", linestyle="", label="a clip in the subset"))
    return handles


def draw(
    question: str, answer: Answer, video: Video, frames: np.ndarray | None, evidence: Evidence
) -> Figure:
    """`frames` has a picture for each clip, where the video's file is at hand."""
    counts = answer.probability is None
    measure = f"fall in the {'count' if counts else 'log-odds'}\nwithout it"
    clips = len(evidence.clips)
    width = min(max(6.5, 0.9 * clips), 14)  # in inches, as are the heights
    panels = {
        "frames": (0.8 * width / max(clips, 1), frames is not None),
        "clips": (1.5, evidence.clips),
        "subsets": (2.0, evidence.subsets),
        "cues": (1.8, evidence.cues),
    }
    heights = {name: height for name, (height, content) in panels.items() if content}
    with new_figure(width + 2.5, sum(heights.values()) + 0.7 * len(heights) + 1.2) as figure:
        mosaic: Any = [[name, f"{name} bars" if name in ("subsets", "cues") else "."] for name in heights]
        axes = figure.subplot_mosaic(mosaic, width_ratios=[width, 2], height_ratios=list(heights.values()))
        if frames is not None:
            _draw_frames(axes["frames"], frames)
        if evidence.clips:
            _draw_clips(axes["clips"], evidence.clips, measure)
            _name_clips(axes["clips"], video, clips)
        if evidence.subsets:
            _draw_subsets(axes["subsets"], axes["subsets bars"], evidence.subsets, measure)
            _name_clips(axes["subsets"], video, clips)
        if evidence.cues:
            _draw_cues(axes["cues"], axes["cues bars"], video, evidence.cues, measure)
        figure.suptitle(f"{textwrap.fill(question, 90, max_lines=4)}\n{answer}", fontsize=11)
        figure.legend(handles=_legend(evidence, counts), loc="outside lower center", ncols=3, frameon=False)
    return figure
