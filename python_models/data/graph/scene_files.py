"""One scene from any dataset's scene file, for a question that the user types."""

from pathlib import Path
from typing import NamedTuple

import msgspec

from ...errors import InputError
from ..io.files import decode, read_json, read_json_lines
from . import ai2d, clevr, cog, gqa
from .graphs import Scene


class ChosenScene(NamedTuple):
    scene: Scene
    frames: int = 1
    image_name: str = ""
    record: clevr.SceneRecord | None = None


def _choose(path: Path, keys: list[str], wanted: str | None) -> int:
    if not keys:
        raise InputError(f"{path} holds no scene")
    if wanted is not None and wanted not in keys:
        raise InputError(f"{path} has no scene {wanted}; it has {keys[0]} to {keys[-1]}")
    return 0 if wanted is None else keys.index(wanted)


def _clevr(path: Path, wanted: str | None) -> ChosenScene:
    several = "scenes" in read_json(path, dict[str, msgspec.Raw])
    records = list(clevr.read_scenes(path)) if several else [read_json(path, clevr.SceneRecord)]
    record = records[_choose(path, [str(r.image_index) for r in records], wanted)]
    scene = clevr.to_scene(record, f"{path}: scene {record.image_index}")
    return ChosenScene(scene, image_name=record.image_filename, record=record)


def _cog(path: Path, wanted: str | None) -> ChosenScene:
    records = list(read_json_lines(path, cog.Record))
    name, record = records[_choose(path, [str(i) for i in range(len(records))], wanted)]
    return ChosenScene(cog.to_scene(record, name), record.epochs)


def _gqa(path: Path, wanted: str | None) -> ChosenScene:
    graphs = gqa.read_keyed(path)
    key = list(graphs)[_choose(path, list(graphs), wanted)]
    name = f"{path}: image {key}"
    scene = gqa.to_scene(decode(graphs[key], gqa.SceneRecord, name), name)
    return ChosenScene(scene, image_name=f"{key}.jpg")


def _ai2d(path: Path, wanted: str | None) -> ChosenScene:
    scene = ai2d.to_scene(read_json(path, ai2d.Annotation), str(path))
    return ChosenScene(scene, image_name=path.name.partition(".json")[0])


def read_scene(dataset: str, path: Path, wanted: str | None = None) -> ChosenScene:
    """`wanted` is CLEVR's `image_index`, a COG example's number from 0, or GQA's image id."""
    return {"cog": _cog, "gqa": _gqa, "ai2d": _ai2d}.get(dataset, _clevr)(path, wanted)


def find_image(scene_file: Path, name: str) -> Path | None:
    """Where the datasets keep it: in `images`, or a folder of that, beside or above the file."""
    name, folder = Path(name).name, scene_file.resolve().parent
    for images in (parent / "images" for parent in (folder, folder.parent)):
        for place in (images, *(images / split for split in ("train", "val", "test"))):
            if name and (place / name).is_file():
                return place / name
    return None
