"""Figures that need no screen, and in which users' text stays text."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from .errors import InputError


@contextmanager
def saved_figure(out: Path, width: float, height: float) -> Iterator[Figure]:
    """The size is in inches, and the file's ending chooses its format."""
    with matplotlib.rc_context({"text.parse_math": False, "text.usetex": False}):
        figure = Figure((width, height), dpi=110, layout="constrained")
        if out.suffix.lower().lstrip(".") not in figure.canvas.get_supported_filetypes():
            raise InputError(f"{out} should end in .png, .svg or .pdf")
        yield figure
        out.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(out)
