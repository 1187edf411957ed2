"""Loads a split of any dataset of graphs."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from tqdm import tqdm

from ...core.errors import InputError, MissingSplit
from ...core.text import Numbering
from .. import folders
from ..io.cache import cached
from ..splits import is_kept, require_groups, split_name
from . import ai2d, clevr, cog, everyday, gqa, own, shapes
from .graphs import Example, GraphQuestions, Ragged

BUILT_IN = folders.BUILT_IN["graph"]
READERS = {"clevr": clevr, "cog": cog, "gqa": gqa, "ai2d": ai2d, folders.TABLE: own}
_CACHED = ("clevr", "cog", "gqa")  # the others are small, and read more than JSON files


def recognize(folder: Path | None) -> str:
    return folders.recognize(folder, "graph")


def read_examples(folder: Path | None, split: str) -> Iterator[Example]:
    return shapes.generate(split) if folder is None else READERS[recognize(folder)].read(folder, split)


def _chosen_examples(
    examples: Iterable[Example], groups: Collection[str], fraction: float, generated: int, met: set[str]
) -> Iterator[Example]:
    """Adds every group that it meets to `met`."""
    for index, (scene, questions) in enumerate(examples):
        met.update(question.group for question in questions)
        if is_kept(index, fraction):
            chosen = [question for question in questions if not groups or question.group in groups]
            yield scene, [*chosen, *everyday.generate(scene, generated, index)] if generated else chosen


def load(
    folder: Path | None,
    split: str,
    groups: Collection[str] = (),
    fraction: float = 1.0,
    generated: int = 0,
    for_training: bool = True,
) -> GraphQuestions:
    """The split's questions, or only those of some `groups`. Each must have an answer.

    `generated` everyday questions are added for each of CLEVR's scenes. Training needs each of the groups,
    and only a compact form of the examples, which can be cached.
    """
    dataset = recognize(folder)
    is_own = dataset == folders.TABLE

    def parse() -> GraphQuestions:
        examples = tqdm(
            read_examples(folder, split), f"reading {split}", unit=" scenes", leave=False, disable=None
        )
        met: set[str] = set()
        chosen = _chosen_examples(examples, groups, fraction, generated, met)
        data = GraphQuestions(chosen, keep=is_own or not for_training, exact_words=is_own)
        if for_training:
            require_groups(groups, met)
        return data

    if folder and for_training and dataset in _CACHED:
        entry = f"graphs {split} {groups} {fraction} {generated}"
        data = cached(folder, entry, parse, (GraphQuestions, Ragged, Numbering))
    else:
        data = parse()
    data.folder = folder
    where = split_name(folder, split)
    if not len(data):
        raise MissingSplit(f"{where} has no questions" + (f" in {', '.join(groups)}" if groups else ""))
    if missing := int((data.answer == data.NO_ANSWER).sum()):
        raise InputError(f"{missing:,} of the {len(data):,} questions in {where} have no answer")
    return data
