"""One scene, from a file or a dict in any dataset's format, for a question that the user types."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from ...core.errors import InputError
from ..folders import TABLE
from ..io.files import decode, decode_each, read_json_text, standard_json
from ..io.triples import is_triples_file
from . import ai2d, clevr, cog, gqa, own
from .graphs import Scene


class ChosenScene(NamedTuple):
    scene: Scene
    frames: int = 1
    image_name: str = ""
    record: clevr.SceneRecord | None = None
    is_graph_file: bool = False  # of named nodes and edges, rather than in a benchmark's format


class _Source(NamedTuple):
    name: str
    text: str  # JSON
    wanted: str | None

    def choose(self, keys: list[str]) -> int:
        if not keys:
            raise InputError(f"{self.name} holds no scene")
        if self.wanted is not None and self.wanted not in keys:
            raise InputError(f"{self.name} has no scene {self.wanted}; it has {keys[0]} to {keys[-1]}")
        return 0 if self.wanted is None else keys.index(self.wanted)

    def fields(self) -> dict[str, msgspec.Raw]:
        return decode(self.text, dict[str, msgspec.Raw], self.name)


def _own(source: _Source) -> ChosenScene:
    scene = own.to_scene(decode(source.text, own.GraphRecord, source.name), source.name)
    return ChosenScene(scene, is_graph_file=True)


def _clevr(source: _Source) -> ChosenScene:
    fields = source.fields()
    listed = decode(fields["scenes"], list[msgspec.Raw], source.name) if "scenes" in fields else [source.text]
    records = list(decode_each(listed, clevr.SceneRecord, f"{source.name}: scene"))
    record = records[source.choose([str(record.image_index) for record in records])]
    scene = clevr.to_scene(record, f"{source.name}: scene {record.image_index}")
    return ChosenScene(scene, image_name=scene.image, record=record)


def _cog(source: _Source) -> ChosenScene:
    lines = [line for line in source.text.split("\n") if line.strip()]
    if not lines[0].rstrip().endswith("}"):  # one example, indented over many lines
        lines = [source.text]
    number = source.choose([str(number) for number in range(len(lines))])
    name = f"{source.name}: example {number}"
    record = decode(lines[number], cog.Record, name)
    return ChosenScene(cog.to_scene(record, name), record.epochs)


def _gqa(source: _Source) -> ChosenScene:
    graphs: Mapping[str, Any] = source.fields()
    if "objects" in graphs:  # one image's graph, without its id
        graphs = {source.wanted or Path(source.name).stem: source.text}
    key = list(graphs)[source.choose(list(graphs))]
    name = f"{source.name}: image {key}"
    scene = gqa.to_scene(decode(graphs[key], gqa.SceneRecord, name), name, f"{key}.jpg")
    return ChosenScene(scene, image_name=scene.image)


def _ai2d(source: _Source) -> ChosenScene:
    scene = ai2d.to_scene(decode(source.text, ai2d.Annotation, source.name), source.name)
    return ChosenScene(scene, image_name=scene.image)


def _as_json(scene: Mapping[str, Any]) -> str:
    try:
        return msgspec.json.encode(dict(scene), enc_hook=lambda value: value.tolist()).decode()
    except (TypeError, AttributeError, UnicodeError, RecursionError) as error:
        raise InputError(f"the scene must hold what a JSON file could: {error}") from error


def read_graph_record(source: Path | Mapping[str, Any]) -> own.GraphRecord:
    if isinstance(source, Mapping):
        return decode(standard_json(_as_json(source), "the scene"), own.GraphRecord, "the scene")
    return own.read_record(source)


def read_scene(dataset: str, path: Path | Mapping[str, Any], wanted: str | None = None) -> ChosenScene:
    """`path` may also be what such a file holds.

    `wanted` is CLEVR's `image_index`, a COG example's number from 0, or GQA's image id.
    """
    if isinstance(path, Mapping):
        name, text = "the scene", _as_json(path)
    elif is_triples_file(path):
        return ChosenScene(own.to_scene(own.read_record(path), str(path)), is_graph_file=True)
    else:
        name, text = str(path), read_json_text(path)
    source = _Source(name, standard_json(text, name), wanted)
    if dataset == TABLE or (dataset != "cog" and "nodes" in source.fields()):
        return _own(source)
    return {"cog": _cog, "gqa": _gqa, "ai2d": _ai2d}.get(dataset, _clevr)(source)


def find_image_near(folder: Path, name: str) -> Path | None:
    """Where the datasets keep it: in `images`, or a folder of that, within or beside `folder`."""
    name = Path(name).name
    folder = folder.resolve()
    for images in (parent / "images" for parent in (folder, folder.parent)):
        for place in (images, *(images / split for split in ("train", "val", "test"))):
            if name and (place / name).is_file():
                return place / name
    return None


def find_image(scene_file: Path, name: str) -> Path | None:
    return find_image_near(scene_file.resolve().parent, name)
