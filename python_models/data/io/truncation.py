"""Notices a video that breaks off. FFmpeg takes the end of an unfinished copy for the end of the video."""

from pathlib import Path

import av
import av.container

from .containers import lacks_its_end

_LEAST_SHARE = 0.95  # of its stated length that a whole file reaches; headers are seldom exact


def _stated_seconds(container: av.container.InputContainer, stream: av.VideoStream) -> float:
    if container.format.name == "avi":  # FFmpeg scales its duration to the file's size, but keeps the count
        return float(stream.frames * (stream.time_base or 0))
    return (container.duration or 0) / av.time_base


def how_it_is_cut(
    path: Path, container: av.container.InputContainer, stream: av.VideoStream, frames: int
) -> str | None:
    """None for a whole video. `frames` are those that decode, and `container` is newly opened."""
    if container.format.name == "gif":  # FFmpeg guesses at a GIF's length
        return "before the GIF's last block" if lacks_its_end(path, "gif") else None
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
    is_cut = ends_within_a_packet or lacks_its_end(path, container.format.name)
    return f"before its last block ends, after {reached:.1f} seconds" if is_cut else None
