"""Refuses an output whose name, perhaps mistyped, is that of a run's file or of the data."""

import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ..core.errors import InputError
from ..data.io.feature_names import names_in_tables
from ..data.io.media import IMAGE_ENDINGS, VIDEO_ENDINGS
from ..data.io.triples import find_shared_graph

_TABLE = re.compile(r"(train|val|valid|validation|dev|test)\.(csv|tsv|jsonl)(\.gz)?", re.IGNORECASE)
_ANSWER_FIELDS = {"question_id", "answer"}, {"questionId", "prediction"}  # of VQA's and GQA's servers
_MOST_BYTES = 2**29  # of a file of predictions; GQA's four million take half of that
_TABLE_DEPTH = 3  # how far above a picture a table that names it is looked for


def _is_same(first: Path, second: Path) -> bool:
    with suppress(OSError):
        return first.samefile(second)
    return os.path.realpath(first) == os.path.realpath(second)


def refuse_to_replace(out: Path, inputs: Iterable[Path | str | None]) -> None:
    """Refuses an output that is one of the `inputs`, or a file that a table near it asks about."""
    for source in filter(None, inputs):
        if _is_same(out, Path(source)):
            raise InputError(f"writing {out} would overwrite {source}; choose another name")
    target = Path(os.path.realpath(out))
    for folder in target.parents[:_TABLE_DEPTH] if target.is_file() else ():
        if target.relative_to(folder).as_posix() in names_in_tables(folder):
            raise InputError(
                f"writing {out} would overwrite a file of the table in {folder}; choose another name"
            )


def _holds_predictions(path: Path, answers: Iterable[str]) -> bool:
    """In any of the forms that `evaluate` writes."""
    if path.stat().st_size > _MOST_BYTES:
        return False
    try:
        text = path.read_text("utf-8")
        if set(text.splitlines()) <= {*answers, ""}:
            return True
        found = json.loads(text)
    except (ValueError, RecursionError):
        return False
    if isinstance(found, list):
        return all(isinstance(row, dict) and set(row) in _ANSWER_FIELDS for row in found)
    return isinstance(found, dict) and all(
        re.search(r"\d", key) and not isinstance(value, list | dict) for key, value in found.items()
    )


def refuse_to_replace_data(out: Path, folder: Path | None, answers: Iterable[str]) -> None:
    """In the data folder, predictions may replace only earlier ones, made of a model's `answers`."""
    is_medium = out.suffix.lower() in IMAGE_ENDINGS | VIDEO_ENDINGS
    is_inside = folder is not None and (
        any(_is_same(parent, folder) for path in (out.absolute(), out.resolve()) for parent in path.parents)
        or any(_is_same(out, path) for path in folder.iterdir())
    )
    if is_inside and _TABLE.fullmatch(out.name):
        raise InputError(f"{out} is the name of a table of the data; choose another")
    is_graph = out.is_file() and out.resolve() == find_shared_graph(
        out.resolve().parent
    )  # MetaQA's lies above
    if out.is_file() and (is_inside or is_medium or is_graph) and not _holds_predictions(out, answers):
        raise InputError(f"writing {out} would overwrite a file of the data; choose another name")
