"""Walks the blocks of a video file, to see whether its last one is whole. FFmpeg does not tell."""

import mmap
import uuid
from collections.abc import Callable
from pathlib import Path

_ASF_FILE_PROPERTIES = uuid.UUID("8CABDCA1-A947-11CF-8EE4-00C00C205365").bytes_le
_ASF_SIZE_OFFSET = 40  # of the file's size, within those properties
_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"
_MPEG_START = b"\0\0\1"
_MPEG_END, _MPEG_PACK = 0xB9, 0xBA
_TRANSPORT_SYNC = 0x47
_OGG_LAST_PAGE = 4

# Each of these takes a file's bytes. One that reads past their end has found a cut.


def _gif_is_whole(data: mmap.mmap) -> bool:
    def colours(flags: int) -> int:
        return 6 << (flags & 7) if flags & 0x80 else 0

    at = 13 + colours(data[10])
    while (kind := chr(data[at])) != ";":
        at += 1
        if kind == ",":  # a frame
            at += 9 + colours(data[at + 8])
        elif kind != "!":  # neither that nor an extension, but padding
            continue
        at += 1  # the frame's code size, or the extension's label
        while data[at]:
            at += 1 + data[at]
        at += 1
    return True


def _asf_is_whole(data: mmap.mmap) -> bool:
    properties = data.find(_ASF_FILE_PROPERTIES, 0, 2**16)
    at = properties + _ASF_SIZE_OFFSET
    return properties < 0 or int.from_bytes(data[at : at + 8], "little") <= len(data)


def _avi_is_whole(data: mmap.mmap) -> bool:
    at = 0
    while data[at : at + 4] == b"RIFF":
        length = int.from_bytes(data[at + 4 : at + 8], "little")
        if length == 2**32 - 1:  # written to a pipe, and so unknown
            return True
        at += 8 + length
    return at <= len(data)


def _matroska_is_whole(data: mmap.mmap) -> bool:
    """A live recording gives its outer elements no length, so those are walked into."""
    at = 0
    while at < len(data) and data[at]:  # no element begins with zero, so that is padding
        is_segment = data[at : at + 4] == _MATROSKA_SEGMENT
        at += 9 - data[at].bit_length()
        width = min(9 - data[at].bit_length(), 8)
        unknown = 2 ** (7 * width) - 1
        length = int.from_bytes(data[at : at + width], "big") & unknown
        at += width
        if length != unknown:
            at += length
            if is_segment:
                break
    return at <= len(data)


def _flv_is_whole(data: mmap.mmap) -> bool:
    at = int.from_bytes(data[5:9], "big") + 4
    while at < len(data) and data[at] & 0x1F in (8, 9, 18):  # sound, picture or script
        at += 15 + int.from_bytes(data[at + 1 : at + 4], "big")
    return at <= len(data)


def _ogg_is_whole(data: mmap.mmap) -> bool:
    at, flags = 0, _OGG_LAST_PAGE
    while data[at : at + 4] == b"OggS":
        flags, segments = data[at + 5], data[at + 26]
        at += 27 + segments + sum(data[at + 27 : at + 27 + segments])
    return at <= len(data) and bool(flags & _OGG_LAST_PAGE)


def _program_stream_is_whole(data: mmap.mmap) -> bool:
    at, code = 0, _MPEG_END
    while (start := data.find(_MPEG_START, at)) >= 0:
        code = data[start + 3]
        has_length = code > _MPEG_PACK  # the search passes over the others' few bytes
        at = start + (6 + (data[start + 4] << 8) + data[start + 5] if has_length else 4)
    begins_another = code == _MPEG_PACK or data[at : at + 3] in (b"\0", b"\0\0")
    return at <= len(data) and not begins_another


def _transport_stream_is_whole(data: mmap.mmap) -> bool:
    """Its packets have 188 bytes, and may have 4 more before them or 16 after."""
    layouts = (188, 188), (192, 188), (204, 204)  # a packet's size, and that from its mark to its end
    return any(
        all(mark == _TRANSPORT_SYNC for mark in data[len(data) - tail :: -size][:4]) for size, tail in layouts
    )


_CHECKS: dict[str, Callable[[mmap.mmap], bool]] = {  # by FFmpeg's name for the format
    "gif": _gif_is_whole,
    "asf": _asf_is_whole,
    "matroska,webm": _matroska_is_whole,
    "avi": _avi_is_whole,
    "flv": _flv_is_whole,
    "ogg": _ogg_is_whole,
    "mpeg": _program_stream_is_whole,
    "mpegts": _transport_stream_is_whole,
}


def lacks_its_end(path: Path, format_name: str) -> bool:
    """False for other formats, in which FFmpeg itself marks a packet that is cut."""
    if format_name not in _CHECKS:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        try:
            return not _CHECKS[format_name](data)
        except IndexError:
            return True
