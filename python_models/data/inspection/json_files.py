"""JSON and JSON lines, told apart by their fields."""

from pathlib import Path
from typing import Any

import msgspec

from ...core.errors import InputError
from ..graph import ai2d, clevr, cog, gqa, own
from ..image import official, priors, vqa
from ..io.files import decode, read_json, read_json_lines, read_json_text, standard_json
from ..io.question_tables import read_questions
from ..preprocessed import Vocabulary
from ..video import msvd, subtitles, svqa, tvqa
from .reports import Report, counted, of_questions, of_table

_Fields = dict[str, msgspec.Raw]
# A field that marks each format of JSON lines: COG, TVQA, its subtitles, and GAP's priors.
_LINE_FIELDS = {"epochs", "a0", "sub", "expressions"}


def _first(raw: Any, path: Path) -> Any:
    """The first member of a list or an object, without decoding the others."""
    members: Any = decode(raw, list[msgspec.Raw] | _Fields, path)  # type: ignore[arg-type]
    members = list(members.values()) if isinstance(members, dict) else members
    return decode(members[0], object, path) if members else {}


def _json_lines(path: Path, fields: _Fields) -> Report:
    if "epochs" in fields:
        asked = [len(questions) for _, questions in cog.read_file(path)]
        return counted("cog", asked, valid_frames=sum(asked))
    if "a0" in fields:
        return of_questions("tvqa", tvqa.read_file(path))
    if "sub" in fields:
        return counted("tvqa-subtitles", subtitles.read_lines(path))
    return counted("gap-priors", read_json_lines(path, priors.PriorRecord))


def _list_of_records(path: Path, first: Any) -> Report | None:
    if isinstance(first, dict) and "video_id" in first:
        name = "msrvtt-qa" if "category_id" in first else "msvd-qa"
        return of_questions(name, msvd.read_json_file(path, {}))
    if isinstance(first, dict) and "ans" in first:
        return of_questions("svqa", svqa.read_file(path))
    if isinstance(first, list) and len(first) > 4:
        return counted("graphvqa-programs", read_json(path, list[list[Any]]))
    return None


def _is_object(raw: msgspec.Raw) -> bool:
    return memoryview(raw)[:1] == b"{"


def _questions(path: Path, raw: msgspec.Raw) -> Report:
    if _is_object(raw):
        return counted("ai2d-questions", ai2d.read_questions(path))
    if isinstance(first := _first(raw, path), dict) and "image_id" in first:
        return of_questions("vqa-questions", vqa.read_file(path))
    return of_questions("clevr-questions", official.read_clevr_file(path))


def _named_parts(path: Path, fields: _Fields) -> Report | None:
    """An object whose keys name its parts."""
    if "questions" in fields:
        return _questions(path, fields["questions"])
    if "annotations" in fields:
        return counted("vqa-annotations", vqa.read_annotations(path))
    if "scenes" in fields:
        records = clevr.read_scenes(path)
        scenes = (clevr.to_scene(record, f"{path}: scene {record.image_index}") for record in records)
        return counted("clevr-scenes", scenes)
    if "nodes" in fields:
        scene = own.to_scene(read_json(path, own.GraphRecord), str(path))
        return counted("graph", scene.nodes, edges=len(scene.relations))
    if "objects" in fields and _is_object(fields["objects"]):
        graph = read_json(path, gqa.SceneRecord)
        return counted("gqa-scene-graphs", [graph], objects=len(graph.objects))
    if "objects" in fields:
        return counted("clevr-scenes", [clevr.to_scene(read_json(path, clevr.SceneRecord), str(path))])
    if "blobs" in fields:
        return counted("ai2d-annotation", ai2d.to_scene(read_json(path, ai2d.Annotation), str(path)).nodes)
    if "question_token_to_idx" in fields:
        tables = Vocabulary(path)
        return counted("vocabulary", tables.words, answers=len(tables.answers), joint=len(tables.joint_words))
    return None


def _keyed(path: Path, fields: _Fields) -> Report | None:
    """An object whose keys are the ids of its records."""
    key, raw = next(iter(fields.items()), ("", b"null"))
    first: Any = decode(raw, object, path)
    if isinstance(first, str) and key.endswith(".png"):
        return counted("ai2d-categories", read_json(path, dict[str, str]))
    if isinstance(first, dict) and "imageId" in first:
        return of_questions("gqa-questions", official.read_gqa_file(path))
    if isinstance(first, dict) and "objects" in first:
        graphs = [decode(raw, gqa.SceneRecord, f"{path}: image {key}") for key, raw in fields.items()]
        return counted("gqa-scene-graphs", graphs, objects=sum(len(graph.objects) for graph in graphs))
    if isinstance(first, dict) and {"idx", "index"} & first.keys():
        return counted("gqa-feature-info", fields)
    return None


def _object(path: Path, text: str) -> Report | None:
    """A file that is one object, or has one on each line."""
    first_line = text.partition("\n")[0].rstrip()
    fields = decode(standard_json(first_line, path) if first_line.endswith("}") else text, _Fields, path)
    if _LINE_FIELDS & fields.keys():
        return _json_lines(path, fields)
    if "question" in map(str.lower, fields):
        return of_table(read_questions(path))
    return _named_parts(path, fields) or _keyed(path, fields)


def inspect(path: Path) -> Report:
    """The report on a file of JSON or JSON lines."""
    text = standard_json(read_json_text(path), path).lstrip()
    found = _list_of_records(path, _first(text, path)) if text.startswith("[") else _object(path, text)
    if found is None:
        raise InputError(f"{path} is JSON, but holds no records of a dataset that vrzoo reads")
    return found
