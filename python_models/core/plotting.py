"""Figures that need no screen, and in which users' text stays text."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.text import Text

from .errors import InputError, printable
from .files import write_atomically

_PLAIN_TEXT: Any = {"text.parse_math": False, "text.usetex": False}


@contextmanager
def new_figure(width: float, height: float) -> Iterator[Figure]:
    """The size is in inches. Text that is added within the block is never read as a formula."""
    with matplotlib.rc_context(_PLAIN_TEXT):
        figure = Figure((width, height), dpi=110, layout="constrained")
        yield figure
        for text in figure.findobj(Text):
            text.set_text(printable(text.get_text(), "\n"))


def save_figure(figure: Figure, out: Path) -> None:
    """The file's ending chooses its format."""
    if (ending := out.suffix.lower().lstrip(".")) not in figure.canvas.get_supported_filetypes().keys() - {
        "pgf"
    }:
        raise InputError(f"{out} should end in .png, .svg or .pdf")
    out.parent.mkdir(parents=True, exist_ok=True)
    drawn = io.BytesIO()
    with matplotlib.rc_context(_PLAIN_TEXT):
        figure.savefig(drawn, format=ending)
    write_atomically(out, drawn.getvalue())


@contextmanager
def saved_figure(out: Path, width: float, height: float) -> Iterator[Figure]:
    with new_figure(width, height) as figure:
        yield figure
    save_figure(figure, out)
