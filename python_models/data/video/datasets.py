"""Recognises a folder of video questions, and joins a split to its features and subtitles."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ...errors import InputError, MissingSplit
from .. import preprocessed
from ..io.files import find_files
from ..splits import is_kept
from . import gestures, msvd, pickled, subtitles, svqa, tgif, tvqa
from .features import Features, open_features
from .questions import Questions, VideoQuestion
from .subtitles import Cue

BUILT_IN = "gestures"
_READERS = {"tgif-qa": tgif, "msvd-qa/msrvtt-qa": msvd, "svqa": svqa, "tvqa": tvqa}


@dataclass
class VideoSplit:
    questions: list[VideoQuestion]
    features: dict[str, Features] = field(default_factory=dict)  # "appearance", "motion"
    subtitles: dict[str, list[Cue]] | None = None
    word_vectors: dict[str, np.ndarray] = field(default_factory=dict)


def _choose_task(wanted: str, offered: Sequence[str], where: object) -> str:
    if wanted in offered or (not wanted and len(offered) <= 1):
        return wanted or "".join(offered)
    problem = f"has no task {wanted!r}" if wanted else "has several tasks"
    raise InputError(
        f"{where} {problem}" + (f"; choose with --set task={'|'.join(offered)}" if offered else "")
    )


def recognize(folder: Path | None, task: str = "") -> tuple[str, str]:
    """The dataset, and which of its tasks if it has several."""
    if folder is None:
        return BUILT_IN, _choose_task(task or "open", gestures.TASKS, "the built-in task")
    files = {name: find_files(folder, reader.QUESTION_FILES) for name, reader in _READERS.items()}
    for path in find_files(folder, preprocessed.QUESTION_FILES):
        files[next((n for n in _READERS if path.name.lower().startswith(n[:4])), "msvd-qa/msrvtt-qa")].append(
            path
        )
    found = [name for name, paths in files.items() if paths]
    if len(found) > 1:
        raise InputError(f"{folder} holds {' and '.join(found)}; name the folder of one")
    if not found:
        raise InputError(
            f"{folder} has no video dataset's files, such as Train_action_question.csv, train_qa.json, "
            "tvqa_train.jsonl, train_svqa_ids.txt or *_train_questions.pt"
        )
    names = [path.name.lower() for path in files["tgif-qa"]]
    names = names if task else [name for name in names if "train" in name] or names
    return found[0], _choose_task(task, [t for t in tgif.TASKS if any(f"_{t}_" in n for n in names)], folder)


def _read_questions(folder: Path, dataset: str, task: str, split: str) -> Questions:
    """The authors' pickles come first, so that their division of TGIF-QA is kept."""
    reader = _READERS[dataset]
    try:
        return pickled.read(folder, task, split)
    except MissingSplit:
        if not find_files(folder, reader.QUESTION_FILES):
            raise
    return reader.read(folder, task, split)


def load(
    folder: Path | None,
    task: str,
    split: str,
    inputs: Collection[str],
    groups: Collection[str] = (),
    fraction: float = 1.0,
) -> VideoSplit:
    """`inputs` are those that the model reads: `appearance`, `motion` and `subtitles`."""
    dataset, task = recognize(folder, task)
    found = _read_questions(folder, dataset, task, split) if folder else gestures.read(task, split)
    videos = {video for i, video in enumerate(sorted({q.video for q in found.asked})) if is_kept(i, fraction)}
    questions = [q for q in found.asked if q.video in videos and (not groups or q.group in groups)]
    if not questions:
        raise MissingSplit(f"the split {split!r} of {folder or 'the built-in task'} has no such questions")

    data = VideoSplit(questions, word_vectors=found.word_vectors or {})
    for kind in ("appearance", "motion"):
        if kind in inputs:
            data.features[kind] = (
                open_features(folder, task, kind, questions) if folder else gestures.GestureFeatures(kind)
            )
    if len({features.shape[0] for features in data.features.values()}) > 1:
        raise InputError(" but ".join(f"{f.name} has {f.shape[0]} clips" for f in data.features.values()))
    if "subtitles" in inputs:
        data.subtitles = (
            subtitles.read(folder, questions) if folder else {v: gestures.narrate(v) for v in videos}
        )
    return data
