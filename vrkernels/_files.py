"""The cache folder, atomic writing and standard JSON, for the library and the zoo."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


def cache_folder() -> Path:
    """`VRKERNELS_CACHE`, or else a folder in the user's cache."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    return Path(os.environ.get("VRKERNELS_CACHE") or user_cache / "vrkernels")


@contextmanager
def replacing(path: Path, writer: str = "partial") -> Iterator[Path]:
    """Gives a place to write, which becomes `path` once it is whole and on the disk. A link stays a link.

    Writers that hold no lock each need a name of their own. Under one name, a draft that a killed process
    left is replaced by the next.
    """
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name}.{writer}")
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: Path, data: bytes, writer: str = "partial") -> None:
    """Leaves the old file or the whole new one, whatever interrupts it. A pipe or a device is written to."""
    is_stream = os.path.abspath(path).startswith(("/dev/std", "/dev/fd/"))  # which may lead to a file
    if is_stream or (path.exists() and not path.is_file()):
        with path.open("ab") as file:
            file.write(data)
        return
    with replacing(path, writer) as draft:
        draft.write_bytes(data)


def as_json_values(value: Any) -> Any:
    """Keys become text, tuples become lists, and NaN and infinity, which JSON lacks, become None."""
    return json.loads(json.dumps(value), parse_constant=lambda _: None)


def write_json(path: Path, content: Any) -> None:
    """Several processes may write the same file at once."""
    text = json.dumps(content, indent=1) + "\n"
    write_atomically(path, text.encode(), writer=uuid.uuid4().hex)
