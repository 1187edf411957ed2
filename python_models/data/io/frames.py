"""Reads a video's frames as a player shows them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import av
import av.container
import numpy as np

from ...errors import UnreadableMedia, warn

_LEAST_SHARE = 0.95  # of its stated length that a whole file reaches; headers are seldom exact


@contextmanager
def _opened(path: Path) -> Iterator[tuple[av.container.InputContainer, av.VideoStream]]:
    # Given an open file and no protocols, FFmpeg cannot follow a playlist to other files or hosts.
    options = {"protocol_whitelist": "none"}
    with path.open("rb") as file, av.open(file, "r", options=options, metadata_errors="replace") as container:
        stream = container.streams.best("video")  # the first may be a cover picture
        if not isinstance(stream, av.VideoStream):
            raise UnreadableMedia(f"{path}: it has no video stream")
        yield container, stream


def _decoded(path: Path) -> Iterator[av.VideoFrame | None]:
    """None stands for a packet that is damaged, or for the rest of a file that breaks off."""
    with _opened(path) as (container, stream):
        try:
            for packet in container.demux(stream):
                try:
                    yield from stream.decode(packet)
                except av.FFmpegError:
                    yield None
        except av.FFmpegError:
            yield None
            with suppress(av.FFmpegError):
                yield from stream.decode(None)


def _upright(frame: av.VideoFrame, side: int) -> np.ndarray:
    """Phones store a picture as the sensor saw it, with a matrix that turns or mirrors it."""
    picture = frame.to_ndarray(format="rgb24", width=side, height=side, interpolation="BICUBIC")
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return picture
    # A stored point (x, y) is shown at (x, y) @ turn.
    turn = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3)[:2, :2].astype(float)
    if abs(turn[0, 1]) > abs(turn[0, 0]):
        picture = picture.swapaxes(0, 1)
        turn = turn[::-1]
    if turn[0, 0] < 0:
        picture = picture[:, ::-1]
    if turn[1, 1] < 0:
        picture = picture[::-1]
    return picture


def _stated_seconds(container: av.container.InputContainer, stream: av.VideoStream) -> float:
    if container.format.name == "avi":  # FFmpeg scales its duration to the file's size, but keeps the count
        return float(stream.frames * (stream.time_base or 0))
    return (container.duration or 0) / av.time_base


def _warn_if_cut_short(path: Path, frames: int) -> None:
    """FFmpeg takes the end of an unfinished copy for the end of the video, so only the header can tell."""
    reached = 0.0
    with _opened(path) as (container, stream), suppress(av.FFmpegError):
        stated = _stated_seconds(container, stream)
        for packet in container.demux():  # of all streams, as the sound may outlast the picture
            start = packet.dts if packet.pts is None else packet.pts
            if start is not None:
                reached = max(reached, float((start + (packet.duration or 0)) * packet.time_base))
    last_frame = reached / max(1, frames - 1)  # whose duration some formats do not give
    if 0 < reached + last_frame < _LEAST_SHARE * stated:
        warn(f"{path}: it breaks off after {reached:.1f} of its {stated:.1f} seconds; only those are read")


def _count_frames(path: Path) -> int:
    is_whole = [frame is not None for frame in _decoded(path)]
    total = sum(is_whole)
    lost = len(is_whole) - total
    if not total or lost > total:
        raise UnreadableMedia(f"{path}: " + ("most of it is damaged" if lost else "it has no frames"))
    if lost:
        warn(f"{path}: skipped {lost:,} damaged packets, and read {total:,} frames")
    _warn_if_cut_short(path, total)
    return total


def read_frames(path: Path, choose: Callable[[int], np.ndarray], side: int) -> tuple[np.ndarray, np.ndarray]:
    """`choose` gives frame numbers from the count of frames. This gives the distinct frames, as uint8
    `[frames, side, side, 3]`, and each number's place among them.

    Decodes twice, as a header's frame count is often wrong and a long video would not fit in memory.
    """
    try:
        chosen = choose(_count_frames(path))
        numbers, places = np.unique(chosen, return_inverse=True)
        wanted = set(numbers.tolist())
        frames = (frame for frame in _decoded(path) if frame is not None)
        pictures = np.stack(
            [_upright(frame, side) for number, frame in enumerate(frames) if number in wanted]
        )
    except (UnreadableMedia, MemoryError, Warning):
        raise
    except Exception as error:  # a damaged video can raise nearly anything
        raise UnreadableMedia(f"{path}: {getattr(error, 'strerror', None) or error}") from error
    return pictures, places.reshape(chosen.shape)
