"""A run records checksums of its data, and notices when it is later given other data."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from ..core.errors import InputError
from ..core.family import Trained
from .run import Fingerprint, RunConfig


def _changed_parts(recorded: Fingerprint, found: Fingerprint) -> str:
    return " and ".join(part for part, checksum in recorded.items() if found.get(part) != checksum)


def require_same_data(
    config: RunConfig, split: str, found: Mapping[str, Fingerprint], folder: Path | None
) -> None:
    if changed := _changed_parts(config.data.get(split, {}), found.get(split, {})):
        raise InputError(
            f"the split {split!r} of {folder} differs from the one that the run was started on, in its "
            f"{changed}; to go on with new data, start a new run with --init"
        )


def doubts_about(trained: Trained, folder: Path | None, split: str, data: Any) -> list[str]:
    """Warnings for a score on `data`, which is all of that split.

    A split that the run never saw is judged by one that it did see, if the folder has that too.
    """
    recorded = trained.fingerprints
    settings = trained.settings
    if not recorded:
        return []
    known = split if split in recorded else list(recorded)[-1]
    if known != settings.split:
        settings = msgspec.structs.replace(settings, fraction=1.0)
    with suppress(InputError):
        if known != split or settings.groups or settings.fraction < 1:
            data = trained.read(folder, known, settings)
        if changed := _changed_parts(recorded[known], data.fingerprint()):
            used = "trained" if known == settings.split else "validated"
            return [
                f"the split {known!r} of {folder} differs from the one that the run was {used} on, "
                f"in its {changed}"
            ]
    return []
