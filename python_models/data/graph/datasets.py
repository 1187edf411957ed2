"""Recognises a data folder by its official file names, and loads a split of it."""

from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path

from tqdm import tqdm

from ...errors import InputError, MissingSplit
from ..io.cache import cached
from ..io.files import find_files
from ..splits import is_kept
from ..text import Numbering
from . import ai2d, clevr, cog, gqa, shapes
from .graphs import Example, GraphQuestions, Ragged

BUILT_IN = "shapes"
READERS = {"clevr": clevr, "cog": cog, "gqa": gqa, "ai2d": ai2d}


def recognize(folder: Path | None) -> str:
    if folder is None:
        return BUILT_IN
    found = [name for name, reader in READERS.items() if find_files(folder, reader.QUESTION_FILES)]
    if len(found) > 1:
        raise InputError(f"{folder} holds {' and '.join(found)}; name the folder of one")
    if not found:
        raise InputError(
            f"{folder} has no dataset's files, such as CLEVR_train_questions.json, cog_0.json, "
            "train_sceneGraphs.json or questions/0.png.json"
        )
    return found[0]


def read_examples(folder: Path | None, split: str) -> Iterator[Example]:
    return shapes.generate(split) if folder is None else READERS[recognize(folder)].read(folder, split)


def _parse(folder: Path | None, split: str, groups: Collection[str], fraction: float) -> GraphQuestions:
    examples = tqdm(
        read_examples(folder, split), f"reading {split}", unit=" scenes", leave=False, disable=None
    )
    return GraphQuestions(
        (scene, [q for q in questions if not groups or q.group in groups])
        for index, (scene, questions) in enumerate(examples)
        if is_kept(index, fraction)
    )


def load(
    folder: Path | None, split: str, groups: Collection[str] = (), fraction: float = 1.0
) -> GraphQuestions:
    """The split's questions, or only those of some `groups`. Each must have an answer."""
    parse = partial(_parse, folder, split, groups, fraction)
    if folder is None or recognize(folder) == "ai2d":  # which is small, and also reads a list of diagrams
        data = parse()
    else:
        data = cached(
            folder, f"graphs {split} {groups} {fraction}", parse, (GraphQuestions, Ragged, Numbering)
        )
    where = f"the split {split!r} of {folder or 'the built-in task'}"
    if not len(data):
        raise MissingSplit(f"{where} has no questions" + (f" in {', '.join(groups)}" if groups else ""))
    if missing := int((data.answer == data.NO_ANSWER).sum()):
        raise InputError(f"{missing:,} of the {len(data):,} questions in {where} have no answer")
    return data
