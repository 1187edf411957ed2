"""Cuts published datasets to the sizes of the manual's accuracy tables.

Nothing is drawn at random, so the same downloads always give the same folders.
"""

import argparse
import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from python_models.core.errors import InputError
from python_models.data.io.files import decode, decode_each, find_file, find_files, read_json
from python_models.data.io.text import read_text, stream_lines

Files = dict[str, bytes]  # by their path in the new folder

CLOSURE_KINDS = (
    *("and_mat_spa", "compare_mat", "compare_mat_spa", "embed_mat_spa"),
    *("embed_spa_mat", "or_mat", "or_mat_spa"),
)
COG_TASKS = 44


class _OfAScene(msgspec.Struct):
    image_index: int


class _OfATask(msgspec.Struct):
    family: str


class _Records(msgspec.Struct):
    scenes: list[msgspec.Raw] = []
    questions: list[msgspec.Raw] = []


def _records(folder: Path, name: str, kind: str) -> list[tuple[int, msgspec.Raw]]:
    """A CLEVR file's `scenes` or `questions`, each with the number of its scene."""
    path = find_file(folder, re.escape(name), name)
    records = getattr(read_json(path, _Records), kind)
    numbers = [record.image_index for record in decode_each(records, _OfAScene, f"{path}: record")]
    return list(zip(numbers, records, strict=True))


def _clevr_file(split: str, kind: str, records: Iterable[msgspec.Raw]) -> Files:
    return {f"CLEVR_{split}_{kind}.json": msgspec.json.encode({kind: list(records)})}


def _some_scenes(published: Path, split: str, wanted: range) -> Files:
    files: Files = {}
    for kind in ("scenes", "questions"):
        name = f"CLEVR_{split}_{kind}.json"
        kept = [(scene, record) for scene, record in _records(published, name, kind) if scene in wanted]
        if kind == "scenes" and len(kept) < len(wanted):
            raise InputError(f"{name} lacks some of the scenes {wanted.start} to {wanted.stop - 1}")
        files |= _clevr_file(split, kind, (record for _, record in kept))
    return files


def clevr(published: Path, train: int = 27_000, val: int = 1_000, genuine: int = 200) -> Files:
    """The first training scenes, and the validation scenes that follow the genuine ones."""
    validation = _some_scenes(published, "val", range(genuine, genuine + val))
    return _some_scenes(published, "train", range(train)) | validation


def genuine(published: Path, scenes: int = 200) -> Files:
    """The first validation scenes, which have the first 2,000 questions."""
    return _some_scenes(published, "val", range(scenes))


def closure(published: Path, clevr: Path, each: int = 170) -> Files:
    """The first validation questions of each kind, and the scenes of CLEVR that they ask about."""
    questions = []
    for kind in CLOSURE_KINDS:
        questions += _records(published, f"{kind}_val.json", "questions")[:each]
    asked = {scene for scene, _ in questions}
    scenes = [
        record for scene, record in _records(clevr, "CLEVR_val_scenes.json", "scenes") if scene in asked
    ]
    if len(scenes) < len(asked):
        raise InputError(f"{clevr} lacks some of the validation scenes that CLOSURE asks about")
    return _clevr_file("val", "scenes", scenes) | _clevr_file("val", "questions", (q for _, q in questions))


def _first_of_each_task(folder: Path, each: int, tasks: int) -> Iterator[str]:
    taken: Counter[str] = Counter()
    for path in find_files(folder, r"cog_\w+\.json"):
        for number, line in stream_lines(path):
            if not line.strip():
                continue
            task = decode(line, _OfATask, f"{path}: line {number}").family
            if taken[task] < each:
                taken[task] += 1
                yield line.strip()
                if taken.total() == each * tasks:
                    return
    raise InputError(f"{folder} does not have {each:,} examples of each of {tasks} tasks")


def cog(published: Path, train: int = 5_000, val: int = 250, tasks: int = COG_TASKS) -> Files:
    """The first examples of each task."""
    return {
        f"{split}/cog_0.json": "\n".join(_first_of_each_task(published / split, each, tasks)).encode()
        for split, each in (("train_4_3_1", train), ("val_4_3_1", val))
    }


def metaqa(published: Path, held_out: int = 1_000) -> Files:
    """Each dev set, divided into training and validation by a hash. The graph and the test sets stay."""

    def text_of(folder: Path, name: str) -> str:
        return read_text(find_file(folder, re.escape(name), name))

    files = {"kb.txt": text_of(published, "kb.txt")}
    for folder in (f"{hops}-hop/vanilla" for hops in (1, 2, 3)):
        lines = [line for line in text_of(published / folder, "qa_dev.txt").split("\n") if line.strip()]
        if len(lines) <= held_out:
            raise InputError(f"{published / folder}: qa_dev.txt needs more than {held_out:,} questions")
        lines.sort(key=lambda line: hashlib.sha256(line.encode()).digest())
        files[f"{folder}/qa_dev.txt"] = "\n".join(lines[:held_out])
        files[f"{folder}/qa_train.txt"] = "\n".join(lines[held_out:])
        files[f"{folder}/qa_test.txt"] = text_of(published / folder, "qa_test.txt")
    return {name: text.encode() for name, text in files.items()}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.datasets", description=__doc__)
    commands = parser.add_subparsers(required=True)
    for cut in (clevr, genuine, closure, cog, metaqa):
        command = commands.add_parser(cut.__name__, help=cut.__doc__, description=cut.__doc__)
        command.add_argument("published", type=Path, help="the unpacked download")
        command.add_argument("out", type=Path, help="a new folder")
        if cut is closure:
            command.add_argument("--clevr", type=Path, required=True, help="CLEVR's unpacked download")
        command.set_defaults(cut=cut)
    return parser


def main(arguments: list[str] | None = None) -> None:
    options = vars(_parser().parse_args(arguments))
    cut, out = options.pop("cut"), options.pop("out")
    try:
        if out.exists():
            raise InputError(f"{out} exists already")
        for name, content in cut(**options).items():
            (out / name).parent.mkdir(parents=True, exist_ok=True)
            (out / name).write_bytes(content)
    except (InputError, OSError) as error:
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    main()
