"""Subtitles, as SubRip files or as TVQA's JSON lines."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import srt
from bs4 import BeautifulSoup

from ...core.errors import InputError
from ...core.text import Words, treebank_words
from ..io.files import find_files, only_file, read_json_lines
from ..io.text import read_text
from .questions import VideoQuestion, require_videos

_STYLE_CODE = re.compile(r"\{(\\[^{}]*|/?[biu])\}")


class Cue(NamedTuple):
    """One subtitle, with its times in seconds."""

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


def _spoken_words(text: str) -> Words:
    """Without markup: `<i>`, `<font color=...>`, `&amp;` and `{\\an8}` are not words."""
    text = _STYLE_CODE.sub("", text)
    if "<" in text or "&" in text:
        # The paragraph tells the parser that this is markup; a line break still parts words.
        text = BeautifulSoup(f"<p>{text}".replace("<br", " <br"), "html.parser").get_text()
    return treebank_words(text)


def read_srt(path: Path) -> list[Cue]:
    """One video's cues, from a SubRip file."""
    try:
        cues = list(srt.parse(read_text(path)))
    except (srt.SRTParseError, srt.TimestampParseError, OverflowError) as error:
        raise InputError(f"{path} is not in SubRip's format: {str(error)[:200]}") from error
    return [
        Cue(cue.start.total_seconds(), cue.end.total_seconds(), _spoken_words(cue.content)) for cue in cues
    ]


def read_lines(path: Path) -> dict[str, list[Cue]]:
    """Each video's cues by its name, from TVQA's JSON lines."""
    return {
        clip.vid_name: [Cue(cue.start, cue.end, _spoken_words(cue.text)) for cue in clip.sub]
        for _, clip in read_json_lines(path, _Clip)
    }


def read(folder: Path, questions: Sequence[VideoQuestion]) -> dict[str, list[Cue]]:
    """The cues of each video that is asked about, by its name."""
    wanted = {question.video_name for question in questions}
    found: dict[str, list[Cue]] = {}
    for path in find_files(folder, r".*subtitles\.jsonl"):
        found |= {name: cues for name, cues in read_lines(path).items() if name in wanted}
    by_stem = defaultdict(list)
    for path in find_files(folder, r".+\.srt"):
        by_stem[Path(path.name.removesuffix(".gz")).stem].append(path)
    for name in wanted - found.keys():
        beside_video = folder / f"{name}.srt"
        if paths := [beside_video] if beside_video.is_file() else by_stem[Path(name).name]:
            found[name] = read_srt(only_file(paths, folder, f"file of subtitles for {name}"))
    require_videos(questions, lambda question: question.video_name in found, f"{folder} has no subtitles")
    return found


def passage(cues: Sequence[Cue], span: tuple[float, float] | None) -> Words:
    """The words of all cues, or of those that overlap `span`."""
    heard = [cue for cue in cues if span is None or (cue.start <= span[1] and cue.end >= span[0])]
    return tuple(word for cue in heard for word in cue.words)
