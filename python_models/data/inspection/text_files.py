"""Tables, subtitles, parses, word vectors and lists, told apart by their first lines."""

import re
from pathlib import Path

from ...core.errors import InputError
from .. import glove
from ..folders import MSVD, NEXT_QA, numbered_table
from ..image import parses
from ..image.bottom_up import TsvFiles
from ..image.trees import read_brackets
from ..io.question_tables import read_questions
from ..io.tables import find_header
from ..io.triples import is_triples_file
from ..knowledge.graphs import read_graph
from ..video import msvd, next_qa, subtitles, svqa, tgif
from .reports import Report, counted, of_questions, of_table

_SUBRIP_TIMES = re.compile(r"\d --> \d")
_BOTTOM_UP_LINE = re.compile(r"^\S+(\t\d+){2}\t(\d+\t)?\S{16}", re.MULTILINE)  # an id, a size, then base64
_CLIP_NAME_LINE = re.compile(r"\S+\s+vid\d+")
_WORD_VECTOR_LINE = re.compile(r"^\S+([ \t]+-?\d*\.\d+(e-?\d+)?){2}", re.MULTILINE)
_THREE_CELLS = re.compile(r"\w.*([\t,;|]).+\1.")
_PARSE_START = re.compile(r"\S*\s*\(\s*[A-Z(]")  # perhaps an id, and then a bracket with its label


def _has(start: str, *columns: str) -> bool:
    return find_header(start, columns).has(*columns)


def _tgif_task(path: Path, start: str) -> str:
    if not _has(start, "a1"):
        return "frameqa" if _has(start, "type") else "count"
    return "transition" if "transition" in path.name.lower() or re.search(r"\bTRANS\d", start) else "action"


def inspect(path: Path, start: str) -> Report:
    """The report on a text file, which begins with `start`."""
    line = start.partition("\n")[0].rstrip()
    if not line:
        raise InputError(f"{path}: the file is empty")
    if _has(start, "gif_name"):
        task = _tgif_task(path, start)
        return of_questions(f"tgif-qa-{task}", tgif.read_file(path, task))
    if numbered_table(start) == NEXT_QA:
        return of_questions(NEXT_QA, next_qa.read_file(path))
    if numbered_table(start) == MSVD:
        return of_questions("msrvtt-qa-csv", msvd.read_csv_file(path, {}))
    if _has(start, "question"):
        return of_table(read_questions(path))
    if _SUBRIP_TIMES.search(start):
        return counted("subrip", subtitles.read_srt(path))
    if _BOTTOM_UP_LINE.search(start):
        source = TsvFiles([path], "")
        # A line may be listed under its name and under its id, and counts once.
        image_by_line = {place: image for image, place in source.places.items()}
        return counted("bottom-up-tsv", map(source, image_by_line.values()))
    if _CLIP_NAME_LINE.fullmatch(line):
        return counted("msvd-clip-names", msvd.read_clip_names(path))
    if _WORD_VECTOR_LINE.search(start):
        widths = [len(vector) for _, vector in glove.entries(path)]
        return counted("glove", widths, width=widths[0])
    if _PARSE_START.match(line):
        records = parses.read_records(path)
        trees = (
            read_brackets(text, f"{path}: line {number}, {key or 'tree'}") for number, key, text in records
        )
        return counted("penn-parses", trees)
    if line.isdecimal():
        return counted("ids", svqa.read_ids(path))
    if is_triples_file(path) and _THREE_CELLS.search(start):
        graph = read_graph(path)
        sizes = {"nodes": len(graph.names), "relations": len(graph.relations)}
        return {"format": "triples", "count": graph.facts.shape[1], **sizes}
    raise InputError(f"{path} is in none of the formats that vrzoo reads; it begins {line[:60]!r}")
