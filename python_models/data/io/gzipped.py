"""Opens a file for reading, whether or not it is gzipped."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from ...core.errors import InputError

MOST_UNPACKED_BYTES = 2**31  # of a packed file that is held in memory
_ANY_RATIO_BYTES = 2**26  # up to which a file may be packed however tightly
_MOST_RATIO = 100  # the benchmarks' JSON unpacks to about 20 times its size


class _Unpacked(io.RawIOBase):
    """Stops a small file from filling the memory."""

    def __init__(self, packed: IO[bytes], is_held: bool) -> None:
        self.packed = packed
        self.unpacked = gzip.GzipFile(fileobj=packed)
        self.is_held = is_held

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self.unpacked.readinto(memoryview(buffer)[:_ANY_RATIO_BYTES])
        size = self.unpacked.tell()
        if size > max(_ANY_RATIO_BYTES, _MOST_RATIO * self.packed.tell()):
            raise OSError(f"it unpacks past the limit of {_MOST_RATIO} times its size; unpack it first")
        if self.is_held and size > MOST_UNPACKED_BYTES:
            raise OSError(f"it unpacks past the limit of {MOST_UNPACKED_BYTES >> 30} GiB; unpack it first")
        return count


@contextmanager
def opened(path: Path, is_held: bool = False) -> Iterator[IO[bytes]]:
    """Unpacks gzip whatever the file's name, and turns a failure to read into a message.

    `is_held` says that all of it will be kept in memory.
    """
    try:
        with path.open("rb") as file:
            is_packed = file.peek(2)[:2] == b"\x1f\x8b"
            yield io.BufferedReader(_Unpacked(file, is_held), 2**20) if is_packed else file
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def read_bytes(path: Path) -> bytes:
    with opened(path, is_held=True) as file:
        return file.read()
