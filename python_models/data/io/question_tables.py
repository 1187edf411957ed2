"""The user's own questions: a table whose rows each name a graph, an image or a video."""

import hashlib
import os
import re
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from ...core.errors import InputError, MissingSplit, tell
from ...core.text import (
    Words,
    as_written,
    normalize_value,
    question_words,
    refuse_clash_of_case,
    treebank_words,
)
from .cache import file_digests
from .files import find_files
from .tables import Cells, read_json_rows, read_rows
from .text import text_start

Kind = Literal["graph", "image", "video"]
KINDS: tuple[Kind, ...] = ("graph", "image", "video")
COLUMNS = ("question", "answer", *KINDS)
_SPLIT_NAMES = {"val": "val|valid|validation|dev"}
_OPTION = re.compile(r"option_?(\d{1,4})")
_MISNAMED_OPTION = re.compile(r"a\d|(choice|answer)_?\d|(option|choice)_[a-z]|options|choices")
_MOST_PROBLEMS = 5  # that one message lists
_MOST_REPEATED = 0.5  # the share of a scored table's rows that may be the training table's too


class Row(NamedTuple):
    """One question of a table."""

    where: str  # its file and row, for messages
    id: str  # its place among the file's questions, from 0
    question: str
    answer: str | None  # as `normalize_value` spells it; with options, the right one's text
    kind: Kind | None  # None only in a table without such a column
    name: str  # of the graph, image or video: its path from the table's folder
    path: Path | None
    options: tuple[str, ...]  # as written; rows may have different numbers of them
    choice: int | None  # the right option's place, from 0
    type: str  # for reports; "all" if there is none
    written_answer: str = ""  # in its own letter case


Contents = Callable[[Sequence[Row]], dict[str, str]]  # gives what `file_contents` does


def refuse_rows(problems: Sequence[str]) -> None:
    """Lists several problems at once, so that the user need not start again for each."""
    if problems:
        unlisted = len(problems) - _MOST_PROBLEMS
        more = [f"and {unlisted:,} more rows"] if unlisted > 0 else []
        raise InputError("\n  ".join([*problems[:_MOST_PROBLEMS], *more]))


def _read_cells(path: Path, required: Sequence[str]) -> list[tuple[str, Cells]]:
    if ".jsonl" in path.name.lower() or text_start(path).lstrip().startswith("{"):
        return list(read_json_rows(path, COLUMNS))
    _, rows = read_rows(path, required, COLUMNS, allow_short=True)
    return [(f"{path}: row {line}", cells) for line, cells in rows]


def _kind(columns: set[str], path: Path) -> Kind | None:
    kinds = [kind for kind in KINDS if kind in columns]
    if len(kinds) > 1:
        raise InputError(f"{path} has the columns {' and '.join(kinds)}; a table is about one of them")
    return kinds[0] if kinds else None


def _numbered_options(cells: Cells) -> dict[int, str]:
    """A row's filled options, by their column's number and in its order."""
    found = {int(match[1]): text for name, text in cells.items() if (match := _OPTION.fullmatch(name))}
    return dict(sorted(found.items()))


def _choice_by_text(options: dict[int, str], answer: str) -> int | None:
    """An exact match comes first, as both mW and MW may be offered."""
    for spelled in (as_written, normalize_value):
        if spelled(answer) in (texts := [spelled(text) for text in options.values()]):
            return texts.index(spelled(answer))
    return None


def _choice_by_number(options: dict[int, str], answer: str) -> int | None:
    numbers = [str(number) for number in options]
    number = normalize_value(answer).removeprefix("option").removeprefix("_")
    return numbers.index(number) if number in numbers else None


def right_options(answered: Sequence[tuple[str, dict[int, str], str]]) -> list[int]:
    """For each row's place, options and answer: where the right option stands among them.

    A table's answers are all their option's text, or all its column's number. Deciding row by
    row would misread options that are themselves numbers.
    """
    by_text = [_choice_by_text(options, answer) for _, options, answer in answered]
    by_number = [_choice_by_number(options, answer) for _, options, answer in answered]
    if None not in by_text and None not in by_number and by_text != by_number:
        readings = zip(answered, by_text, by_number, strict=True)
        where = next(place for (place, _, _), as_text, as_number in readings if as_text != as_number)
        raise InputError(
            f"{where}: the answers could be the options' texts or their columns' numbers; "
            "write the right column's name as each answer, such as option_2"
        )
    choices = min(by_text, by_number, key=lambda found: found.count(None))
    meant = "texts" if choices is by_text else "numbers"
    refuse_rows(
        [
            f"{where}: the answer {answer!r} is none of the options' {meant}"
            for (where, _, answer), choice in zip(answered, choices, strict=True)
            if choice is None
        ]
    )
    return [choice for choice in choices if choice is not None]


def _with_choices(rows: list[Row], options: list[dict[int, str]]) -> list[Row]:
    refuse_rows(
        [
            f"{row.where} has {len(row.options)} options; in a multiple-choice table each row has 2 or more"
            for row in rows
            if len(row.options) < 2
        ]
    )
    answered = {number: row.written_answer for number, row in enumerate(rows) if row.answer is not None}
    choices = right_options(
        [(rows[number].where, options[number], answer) for number, answer in answered.items()]
    )
    for number, choice in zip(answered, choices, strict=True):
        row = rows[number]
        right = row.options[choice]
        rows[number] = row._replace(choice=choice, answer=normalize_value(right), written_answer=right)
    return rows


def _stored_spelling(folder: Path, name: str) -> str:
    """A Mac stores a file's accents apart from their letters, and a table seldom does."""
    spellings = name, *(unicodedata.normalize(form, name) for form in ("NFC", "NFD"))
    return next((spelling for spelling in spellings if os.path.isfile(folder / spelling)), name)


def _row(where: str, number: int, cells: Cells, kind: Kind | None, folder: Path) -> Row:
    name = ""
    if kind and kind in cells:  # one spelling for each file, also from a table made on Windows
        name = _stored_spelling(folder, Path(os.path.normpath(cells[kind].replace("\\", "/"))).as_posix())
    return Row(
        where=where,
        id=str(number),
        question=cells.get("question", ""),
        answer=normalize_value(cells["answer"]) if "answer" in cells else None,
        kind=kind,
        name=name,
        path=folder / name if name else None,
        options=tuple(_numbered_options(cells).values()),
        choice=None,
        type=normalize_value(cells.get("type", "all")),
        written_answer=cells.get("answer", ""),
    )


def _problem(row: Row, needs_answer: bool) -> str | None:
    if not row.question:
        return f"{row.where} has no question"
    if row.kind and row.path is None:
        return f"{row.where} names no {row.kind}"
    if row.path and not os.path.isfile(row.path):
        return f"{row.where}: the {row.kind} {row.name} is missing; there is no file {row.path}"
    if needs_answer and row.answer is None:
        return f"{row.where} has no answer"
    return None


def read_questions(path: Path, needs_answers: bool = False) -> list[Row]:
    """The rows of a .csv, .tsv or .jsonl file, all checked. Only the column `question` must be there."""
    records = _read_cells(path, ["question", "answer"] if needs_answers else ["question"])
    if not records:
        raise InputError(f"{path} has no questions")
    columns = {name for _, cells in records for name in cells}
    kind = _kind(columns, path)
    rows = [_row(where, number, cells, kind, path.parent) for number, (where, cells) in enumerate(records)]
    refuse_rows([problem for row in rows if (problem := _problem(row, needs_answers))])
    for row in rows:
        for text in (row.question, *row.options):
            question_words(text, f"{row.where}: {text[:40]!r}")
    if any(row.options for row in rows):
        return _with_choices(rows, [_numbered_options(cells) for _, cells in records])
    misnamed = sorted(filter(_MISNAMED_OPTION.fullmatch, columns))
    if len(misnamed) > 1 or columns & {"options", "choices"}:
        raise InputError(f"{path}: give each option a column option_0, option_1..., not {misnamed[0]}")
    return rows


def options_as_words(row: Row) -> tuple[Words, ...]:
    """Spelled as answers are, so that a final full stop is no word."""
    return tuple(treebank_words(normalize_value(option)) for option in row.options)


def find_table(folder: Path, split: str) -> Path | None:
    """The split's table, which lies in the folder itself."""
    names = _SPLIT_NAMES.get(split, re.escape(split))
    found = find_files(folder, rf"({names})\.(csv|tsv|jsonl)", depth=0)
    if len(found) > 1:
        raise InputError(f"{folder} has both {found[0].name} and {found[1].name}; keep one")
    return found[0] if found else None


def file_contents(rows: Sequence[Row]) -> dict[str, str]:
    """The checksum of each row's file, by its name. An empty one only stands in for features of its own."""
    paths = {row.name: row.path for row in rows if row.path}
    filled = [path for path in paths.values() if path.stat().st_size]
    digests = file_digests(filled[0].parent, filled) if filled else {}
    return {name: digests.get(path, name) for name, path in paths.items()}


def _held_out(contents: dict[str, str]) -> set[str]:
    """A tenth of the graphs, images or videos, whatever the seed and the rows' order. Copies go together."""
    names = sorted(contents, key=lambda name: hashlib.sha256(name.encode()).digest())
    distinct = list(dict.fromkeys(contents[name] for name in names))
    chosen = set(distinct[: max(1, round(len(distinct) / 10))] if len(distinct) > 1 else ())
    return {name for name in names if contents[name] in chosen}


def _refuse_repeats(rows: Sequence[Row], path: Path, training: Path, contents_of: Contents) -> None:
    """A score on the rows that a model was trained on says nothing."""
    trained_on = read_questions(training)
    contents = contents_of([*trained_on, *rows])

    def key(row: Row) -> object:
        return contents.get(row.name), treebank_words(row.question.rstrip(" .?")), row.answer

    seen = set(map(key, trained_on))
    refuse_many_repeats(sum(key(row) in seen for row in rows), len(rows), path, training)


def refuse_many_repeats(repeats: int, rows: int, path: Path, training: Path) -> None:
    """A few only get a note."""
    problem = f"{repeats:,} of the {rows:,} rows of {path} repeat rows of {training.name}"
    if repeats > _MOST_REPEATED * rows:
        raise InputError(
            f"{problem}; take them out of one, or remove {path.name} to hold out a tenth instead"
        )
    if repeats:
        tell(f"{problem}.")


def holds_out(folder: Path, split: str) -> bool:
    """Whether the split is a part of the table `train`."""
    return split in ("train", "val") and not find_table(folder, "val")


def _read_whole(folder: Path, split: str, kind: Kind) -> tuple[Path, list[Row]]:
    path = find_table(folder, split)
    if path is None:
        raise MissingSplit(f"{folder} has no {split}.csv, {split}.tsv or {split}.jsonl")
    rows = read_questions(path, needs_answers=split in ("train", "val"))
    if rows[0].kind != kind:
        raise InputError(f"{path} has no column {kind}, or it is empty")
    if kind != "graph":  # whose labels are matched exactly
        refuse_clash_of_case(
            (text for row in rows for text in (row.written_answer, *row.options)), path, "answers"
        )
    if any(row.answer is not None for row in rows):
        refuse_rows([f"{row.where} has no answer" for row in rows if row.answer is None])
    return path, rows


def rows_to_extract(folder: Path, split: str, kind: Kind) -> list[Row]:
    """Training needs `val` too, so its faults are found and its features made along with `train`'s."""
    tables = ["train" if holds_out(folder, split) else split]
    if split == "train" and not holds_out(folder, split):
        tables.append("val")
    return [row for table in tables for row in _read_whole(folder, table, kind)[1]]


def read_split(folder: Path, split: str, kind: Kind, contents_of: Contents = file_contents) -> list[Row]:
    """Every row has a `path`. Every row has an answer, or, outside `train` and `val`, none may."""
    if not holds_out(folder, split):
        path, rows = _read_whole(folder, split, kind)
        is_scored = not split.startswith("train") and rows[0].answer is not None
        if is_scored and (training := find_table(folder, "train")):
            _refuse_repeats(rows, path, training, contents_of)
        return rows
    path, rows = _read_whole(folder, "train", kind)
    contents = contents_of(rows)
    held_out = _held_out(contents)
    part = [row for row in rows if (row.name in held_out) == (split == "val")]
    if not part:
        raise MissingSplit(f"{folder} has no val.csv, and {path.name} has only one {kind} to hold out")
    if split == "val":
        share = f"{len(held_out):,} of the {len(contents):,} {kind}s in {path.name}"
        tell(f"There is no val table, so {share} are held out as val, with {len(part):,} questions.")
    return part
