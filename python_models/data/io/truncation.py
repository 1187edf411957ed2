"""Notices a video that breaks off. FFmpeg takes the end of an unfinished copy for the end of the video."""

import os
import uuid
from pathlib import Path
from typing import IO

import av
import av.container

_LEAST_SHARE = 0.95  # of its stated length that a whole file reaches; headers are seldom exact
_ASF_FILE_PROPERTIES = uuid.UUID("8CABDCA1-A947-11CF-8EE4-00C00C205365").bytes_le
_ASF_SIZE_OFFSET = 40  # of the file's size, within those properties


def _skip_gif_colours(file: IO[bytes], flags: bytes) -> None:
    if flags and flags[0] & 0x80:
        file.seek(6 << (flags[0] & 7), os.SEEK_CUR)


def _gif_has_trailer(file: IO[bytes]) -> bool:
    """A GIF states no length, but its blocks lead to a last byte."""
    _skip_gif_colours(file, file.read(13)[10:11])
    while (kind := file.read(1)) not in (b";", b""):
        if kind == b",":  # a frame
            _skip_gif_colours(file, file.read(9)[8:])
        elif kind != b"!":  # neither that nor an extension, but padding
            continue
        file.read(1)  # the frame's code size, or the extension's label
        while (length := file.read(1)) not in (b"\0", b""):
            file.seek(length[0], os.SEEK_CUR)
    return kind == b";"


def _asf_stated_bytes(file: IO[bytes]) -> int:
    _, _, properties = file.read(2**16).partition(_ASF_FILE_PROPERTIES)
    start = _ASF_SIZE_OFFSET - len(_ASF_FILE_PROPERTIES)
    return int.from_bytes(properties[start : start + 8], "little")


def _stated_seconds(container: av.container.InputContainer, stream: av.VideoStream) -> float:
    if container.format.name == "avi":  # FFmpeg scales its duration to the file's size, but keeps the count
        return float(stream.frames * (stream.time_base or 0))
    return (container.duration or 0) / av.time_base


def how_it_is_cut(
    path: Path, container: av.container.InputContainer, stream: av.VideoStream, frames: int
) -> str | None:
    """None for a whole video. `frames` are those that decode, and `container` is newly opened."""
    with path.open("rb") as file:
        if container.format.name == "gif":
            return None if _gif_has_trailer(file) else "before the GIF's last block"
        if container.format.name == "asf" and (size := path.stat().st_size) < (
            whole := _asf_stated_bytes(file)
        ):
            return f"after {size:,} of its {whole:,} bytes"
    reached = 0.0
    ends_within_a_packet = False
    try:
        for packet in container.demux():  # of all streams, as the sound may outlast the picture
            ends_within_a_packet = packet.is_corrupt if packet.size else ends_within_a_packet
            if (start := packet.dts if packet.pts is None else packet.pts) is not None:
                reached = max(reached, float((start + (packet.duration or 0)) * packet.time_base))
    except av.FFmpegError:
        ends_within_a_packet = True
    stated = _stated_seconds(container, stream)
    last_frame = reached / max(1, frames - 1)  # whose duration some formats do not give
    if 0 < reached + last_frame < _LEAST_SHARE * stated:
        return f"after {reached:.1f} of its {stated:.1f} seconds"
    return f"within a packet, after {reached:.1f} seconds" if ends_within_a_packet else None
