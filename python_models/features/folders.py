"""Extracts the features of a folder of media, or those that a table of the user's still lacks."""

import functools
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import torch

from vrkernels._files import cache_folder

from ..core import processes
from ..core.digests import digest
from ..core.errors import InputError
from ..core.family import Trained
from ..data.io.cache import file_digests
from ..data.io.feature_names import match_by_name
from ..data.io.files import find_optional_file
from ..data.io.hdf5 import Hdf5
from ..data.io.media import IMAGE_ENDINGS, VIDEO_ENDINGS, find_media
from ..data.io.question_tables import Row, refuse_rows
from ..data.io.recipes import read_recipe, recipe_differences
from .recipes import RECIPES, REVISION, Recipe, VideoRecipe, to_recipe
from .store import Extract, FeatureStore

_ENDINGS = {"video": VIDEO_ENDINGS, "image": IMAGE_ENDINGS}


class Extraction(NamedTuple):
    """What became of a folder's videos, or of its images."""

    files: list[Path]
    media: int  # the count of those whose features they now hold
    problems: list[str]  # one for each that is left out


class TableFeatures(NamedTuple):
    """Where the features of a table's media are."""

    files: dict[str, Path]  # by dataset
    stored_names: dict[str, str]  # each medium's name in those files, by its name in the table
    digests: dict[str, str]  # of each medium's bytes, by its name in the table


def _new_extractor(recipe: Recipe, device: torch.device) -> Extract:
    # Both need transformers, which is slow to import.
    from .images import RegionExtractor
    from .videos import VideoExtractor

    if isinstance(recipe, VideoRecipe):
        return VideoExtractor(recipe, device)
    return RegionExtractor(recipe, device)


def kept_extractor(trained: Trained, recipe: Recipe) -> Extract:
    """The model keeps it between calls, on the model's device."""
    key = recipe, trained.device
    if key not in trained.kept:
        trained.kept[key] = _new_extractor(*key)
    return trained.kept[key]


def _lazy_extractor(recipe: Recipe) -> Extract:
    """Importing transformers and loading a model take seconds, so they wait for the first medium."""

    @functools.cache
    def extractor() -> Extract:
        return _new_extractor(recipe, processes.join())

    return lambda path: extractor()(path)


def _store(folder: Path, recipe: Recipe) -> FeatureStore:
    return FeatureStore(recipe.files(folder), msgspec.structs.asdict(recipe))


def _first_file(folder: Path, kind: str) -> Path:
    return next(iter(RECIPES[kind]().files(folder).values()))


def _stored_recipe(folder: Path, kind: str) -> dict[str, Any] | None:
    path = _first_file(folder, kind)
    return read_recipe(Hdf5(path)) if path.exists() else None


def extract_folder(media: Path, out: Path, settings: Mapping[str, dict[str, Any]]) -> list[Extraction]:
    """`settings` has the fields of the `video` and `image` recipes. A file in `out` keeps its revision."""
    done = []
    for kind, endings in _ENDINGS.items():
        earlier = _stored_recipe(out, kind)
        revision = REVISION if earlier is None else earlier.get("revision", 0)
        recipe = to_recipe(kind, settings[kind] | {"revision": revision}, "bad option")
        if found := find_media(media, endings):
            store = _store(out, recipe)
            problems = store.fill(found, _lazy_extractor(recipe))
            done.append(Extraction(store.paths, len(found) - len(problems), list(problems.values())))
    if not done:
        raise InputError(f"{media} has no videos, GIFs or images")
    return done


def _stored_names(folder: Path, store: FeatureStore, digests: dict[str, str]) -> dict[str, str]:
    """Media are known by their bytes, so a renamed one is found and an edited one is not."""
    stored = store.stored()
    by_digest = {origin.digest: name for name, origin in stored.items()}
    found = {name: by_digest[own] for name, own in digests.items() if own in by_digest}
    if undigested := {name for name, origin in stored.items() if not origin.digest}:
        return match_by_name(folder, digests, undigested) | found
    return found


def _choose_store(
    folder: Path, kind: str, wanted: dict[str, Any] | None, digests: dict[str, str]
) -> tuple[FeatureStore, Recipe]:
    """The data folder's own files; or the cache's, where those were made otherwise or cannot be written."""
    file_name = _first_file(folder, kind).name
    present = find_optional_file(folder, re.escape(file_name), f"file of {kind} features")
    home = present.parent if present else folder
    earlier = _stored_recipe(home, kind)
    fields = wanted or earlier or {"revision": REVISION}
    recipe = to_recipe(kind, fields, f"the recipe of {folder}'s features")
    store = _store(home, recipe)
    fits = present is None or not recipe_differences(store.recipe, earlier)
    if fits and (os.access(home, os.W_OK) or len(_stored_names(folder, store, digests)) == len(digests)):
        return store, recipe
    key = digest(os.fsencode(folder.resolve()), recipe)
    return _store(cache_folder() / f"features-{key}", recipe), recipe


def table_features(folder: Path, rows: Sequence[Row], recipe: dict[str, Any] | None) -> TableFeatures:
    """Extracts what is missing, by `recipe`, or else as the folder's features were, or else by default."""
    first_rows = {row.name: row for row in reversed(rows)}  # a message names a medium's first row
    media = {name: folder / name for name in sorted(first_rows)}
    by_path = file_digests(folder, media.values())
    unopened = [first_rows[name] for name, path in media.items() if path not in by_path]
    refuse_rows([f"{row.where}: {row.path} cannot be opened" for row in unopened])
    digests = {name: by_path[path] for name, path in media.items()}
    store, chosen = _choose_store(folder, str(rows[0].kind), recipe, digests)
    extract = _lazy_extractor(chosen)
    extracted: set[str] = set()

    # Replacing an edited medium's row can take away what a copy of it relied on, hence the loop.
    while len(stored_names := _stored_names(folder, store, digests)) < len(media):
        missing = {name: path for name, path in media.items() if name not in stored_names}
        if isinstance(chosen, VideoRecipe) and chosen.runs_code:  # a file must not choose what code runs
            raise InputError(
                f"{len(missing):,} videos have no features yet, and their motion comes from code; "
                f"run `vrzoo extract --motion {chosen.motion}` on them, with the other options as before"
            )
        if again := extracted.intersection(missing):
            raise InputError(f"{media[min(again)]} changed while its features were made; start again")
        extracted.update(missing)
        problems = store.fill(missing, extract)
        refuse_rows([f"{first_rows[name].where}: {problem}" for name, problem in problems.items()])
    return TableFeatures(dict(store.files), stored_names, digests)
