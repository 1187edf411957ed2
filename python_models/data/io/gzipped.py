"""Opens a file for reading, whether or not it is gzipped."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from ...errors import InputError


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    """Unpacks gzip whatever the file's name, and turns a failure to read into a message."""
    try:
        with path.open("rb") as file:
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if file.peek(2)[:2] == b"\x1f\x8b" else file
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from error
