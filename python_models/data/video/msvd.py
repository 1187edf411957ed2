"""MSVD-QA and MSRVTT-QA (Xu et al., ACM Multimedia 2017), which share one layout."""

import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from ...core.errors import InputError
from ...core.text import benchmark_words, normalize
from ..io.files import decode_each, find_file, find_files, read_json
from ..io.tables import read_table
from ..io.text import read_text
from .questions import Questions, VideoQuestion


class _Record(msgspec.Struct):
    question: str
    video_id: int
    answer: str | int | None = None
    id: int | None = None


class _Row(msgspec.Struct):
    """HQGA's conversion of the same records."""

    video: int
    question: str
    answer: str
    qid: int | None = None


def read_clip_names(path: Path) -> dict[int, str]:
    """MSVD's `youtube_mapping.txt`."""
    if not (pairs := re.findall(r"^(\S+)[ \t]+vid(\d+)\s*$", read_text(path), re.MULTILINE)):
        raise InputError(f"{path} has no line of a clip's name and its vid number")
    return {int(number): name for name, number in pairs}


def _questions(path: Path, records: Iterator[_Record], names: dict[int, str]) -> Iterator[VideoQuestion]:
    for number, record in enumerate(records):
        key = str(number if record.id is None else record.id)
        video = record.video_id
        words = benchmark_words(record.question, f"{path}: question {key}")
        answer = None if record.answer is None else normalize(str(record.answer))
        group = words[0] if words[0] in ("what", "who", "how", "when", "where") else "other"
        yield VideoQuestion(key, str(video), names.get(video, f"video{video}"), words, answer, group=group)


def read_json_file(path: Path, names: dict[int, str]) -> Iterator[VideoQuestion]:
    """The official layout. `names` has the clips' file names, by their numbers."""
    records = decode_each(read_json(path, list[msgspec.Raw]), _Record, f"{path}: record")
    return _questions(path, records, names)


def read_csv_file(path: Path, names: dict[int, str]) -> Iterator[VideoQuestion]:
    """HQGA's layout. `names` has the clips' file names, by their numbers."""
    records = (_Record(row.question, row.video, row.answer, row.qid) for _, row in read_table(path, _Row))
    return _questions(path, records, names)


def read(folder: Path, task: str, split: str) -> Questions:
    """A split, in either layout."""
    path = find_file(folder, rf"{re.escape(split)}(_qa\.json|\.csv)", f"{split}_qa.json")
    mappings = find_files(folder, r"youtube_mapping\.txt")
    reader = read_csv_file if ".csv" in path.name.lower() else read_json_file
    return Questions(list(reader(path, read_clip_names(mappings[0]) if mappings else {})))
