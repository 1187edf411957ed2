"""Writes the library's files: tuning profiles and benchmark results."""

import json
import tempfile
from pathlib import Path
from typing import Any


def write_json(path: Path, content: Any) -> None:
    """Replaces the file in one step, so neither an interruption nor another process sees half of it."""
    text = json.dumps(content, indent=1) + "\n"
    is_stream = path.exists() and not path.is_file()
    if is_stream or path.absolute().is_relative_to("/dev/fd") or path.absolute().parent == Path("/dev"):
        path.write_text(text, encoding="utf-8")  # such as /dev/stdout, which must stay what it is
        return
    target = path.resolve()  # a link stays, and its file is replaced
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        draft = Path(folder, target.name)
        draft.write_text(text, encoding="utf-8")
        draft.replace(target)
