"""Reads a video's frames as a player shows them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import av
import av.container
import numpy as np

from ...core.errors import UnreadableMedia, warn
from .media import check_pixels
from .truncation import how_it_is_cut


@contextmanager
def _opened(path: Path) -> Iterator[tuple[av.container.InputContainer, av.VideoStream]]:
    # Given an open file and no protocols, FFmpeg cannot follow a playlist to other files or hosts.
    options = {"protocol_whitelist": "none"}
    with path.open("rb") as file, av.open(file, "r", options=options, metadata_errors="replace") as container:
        stream = container.streams.best("video")  # the first may be a cover picture
        if not isinstance(stream, av.VideoStream):
            raise UnreadableMedia(f"{path}: it has no video stream")
        check_pixels(stream.width, stream.height)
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


def _on_white(frame: av.VideoFrame) -> av.VideoFrame:
    """As with images, the colour that is stored under a transparent pixel is not seen."""
    if not (frame.format.has_palette or any(part.is_alpha for part in frame.format.components)):
        return frame
    pixels = frame.to_ndarray(format="rgba").astype(np.float32)
    colours, opacity = pixels[..., :3], pixels[..., 3:] / 255
    if opacity.min() == 1:
        return frame
    shown = 255 - (255 - colours) * opacity
    return av.VideoFrame.from_ndarray(shown.round().astype(np.uint8), "rgb24")


def _upright(frame: av.VideoFrame, side: int) -> np.ndarray:
    """Phones store a picture as the sensor saw it, with a matrix that turns or mirrors it."""
    picture = _on_white(frame).to_ndarray(format="rgb24", width=side, height=side, interpolation="BICUBIC")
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


def _count_frames(path: Path) -> int:
    is_whole = [frame is not None for frame in _decoded(path)]
    total = sum(is_whole)
    lost = len(is_whole) - total
    if not total or lost > total:
        raise UnreadableMedia(f"{path}: " + ("most of it is damaged" if lost else "it has no frames"))
    with _opened(path) as (container, stream):
        if cut := how_it_is_cut(path, container, stream, total):
            raise UnreadableMedia(f"{path}: it breaks off {cut}; copy or download it again")
    if lost:
        warn(f"{path}: skipped {lost:,} damaged packets, and read {total:,} frames")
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
