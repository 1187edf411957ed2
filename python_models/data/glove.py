"""GloVe word vectors (Pennington, Socher and Manning, EMNLP 2014)."""

import re
from collections.abc import Container, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..core.errors import InputError
from .io.files import find_files
from .io.pickles import read_pickle
from .io.text import stream_lines

_FILES = r"glove.*\.(txt|pkl)"
_SEPARATOR = re.compile(r"[ \t]+")  # not all white space, as a token may hold a no-break space


def _vector(numbers: Any, width: int) -> np.ndarray:
    with np.errstate(over="ignore"):
        vector = np.array(numbers, np.float32).reshape(width)
    if not np.isfinite(vector).all():
        raise ValueError("it is not finite")
    return vector


def _pickled_vectors(path: Path, wanted: Container[str]) -> dict[str, np.ndarray]:
    found = {word: vector for word, vector in read_pickle(path).items() if word in wanted}
    try:
        width = len(next(iter(found.values()), ()))
        return {word: _vector(vector, width) for word, vector in found.items()}
    except (TypeError, ValueError) as error:
        raise InputError(f"{path} does not map words to finite vectors of one width") from error


def entries(path: Path, wanted: Container[str] | None = None) -> Iterator[tuple[str, np.ndarray]]:
    """Streams the file, which can be gigabytes, and parses only the lines of `wanted` tokens."""
    width = 0
    for number, line in stream_lines(path):
        line = line.strip(" \t\n")
        if not line or (width and wanted is not None and _SEPARATOR.split(line, 1)[0] not in wanted):
            continue
        fields = _SEPARATOR.split(line)
        if not width and len(fields) == 2 and all(map(str.isdecimal, fields)):
            continue  # word2vec's header
        width = width or max(1, len(fields) - 1)
        try:
            vector = _vector(fields[1:][-width:], width)
        except ValueError:
            raise InputError(f"{path}: line {number} is not a token and {width} finite numbers") from None
        token = " ".join(fields[:-width])  # a few tokens hold spaces
        if wanted is None or token in wanted:
            yield token, vector
    if not width:
        raise InputError(f"{path}: the file is empty")


def word_vectors(setting: str, folder: Path | None, words: list[str]) -> dict[str, np.ndarray]:
    """`setting` is a file, `none`, or `auto` for the one in the data folder, if any."""
    found = find_files(folder, _FILES) if setting == "auto" and folder else []
    if len(found) > 1:
        raise InputError(f"{folder} has several GloVe files; choose one, as in --set glove={found[0]}")
    if setting == "none" or (setting == "auto" and not found):
        return {}
    path = found[0] if found else Path(setting)
    wanted = set(words)
    if ".pkl" in path.suffixes:
        return _pickled_vectors(path, wanted)
    return dict(entries(path, wanted))
