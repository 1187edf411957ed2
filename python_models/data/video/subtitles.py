"""Subtitles, as SubRip files or as TVQA's JSON lines."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import srt

from ...errors import InputError
from ..io.files import find_files, read_json_lines, read_text
from ..text import Words, treebank_words
from .questions import VideoQuestion, require_videos

MOST_WORDS = 256  # of a passage, as in the thesis


class Cue(NamedTuple):
    start: float
    end: float
    words: Words


class _Cue(msgspec.Struct):
    start: float
    end: float
    text: str


class _Clip(msgspec.Struct):
    vid_name: str
    sub: list[_Cue]


def read_srt(path: Path) -> list[Cue]:
    try:
        cues = list(srt.parse(read_text(path)))
    except (srt.SRTParseError, srt.TimestampParseError, OverflowError) as error:
        raise InputError(f"{path} is not in SubRip's format: {str(error)[:200]}") from error
    return [Cue(c.start.total_seconds(), c.end.total_seconds(), treebank_words(c.content)) for c in cues]


def read_lines(path: Path) -> dict[str, list[Cue]]:
    clips = (clip for _, clip in read_json_lines(path, _Clip))
    return {clip.vid_name: [Cue(c.start, c.end, treebank_words(c.text)) for c in clip.sub] for clip in clips}


def read(folder: Path, questions: Sequence[VideoQuestion]) -> dict[str, list[Cue]]:
    """The cues of each video that is asked about, by its name."""
    wanted, found = {question.video_name for question in questions}, dict[str, list[Cue]]()
    for path in find_files(folder, r".*subtitles\.jsonl"):
        found |= {name: cues for name, cues in read_lines(path).items() if name in wanted}
    for path in find_files(folder, r".+\.srt"):
        if (name := Path(path.name.removesuffix(".gz")).stem) in wanted and name not in found:
            found[name] = read_srt(path)
    require_videos(questions, lambda question: question.video_name in found, f"{folder} has no subtitles")
    return found


def passage(cues: Sequence[Cue], span: tuple[float, float] | None) -> Words:
    """The words of all cues, or of those that overlap `span`."""
    heard = [cue for cue in cues if span is None or (cue.start <= span[1] and cue.end >= span[0])]
    return tuple(word for cue in heard for word in cue.words)[:MOST_WORDS]
