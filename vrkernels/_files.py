"""Writes the library's files: tuning profiles and benchmark results."""

import json
import tempfile
from pathlib import Path
from typing import Any


def write_json(path: Path, content: Any) -> None:
    """Replaces the file in one step, so neither an interruption nor another process sees half of it."""
    text = json.dumps(content, indent=1) + "\n"
    if path.is_symlink() or (path.exists() and not path.is_file()):  # such as /dev/stdout, which must stay
        path.write_text(text, encoding="utf-8")
        return
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        draft.write_text(text, encoding="utf-8")
        draft.replace(path)
